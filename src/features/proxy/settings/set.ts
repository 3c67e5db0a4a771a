// `proxy set` and `proxy unset`: decides what the folder will hold, and where the credentials may go. No node is touched.
import { ClusterFolder } from '../../../core/folder/folder.js'
import type { ProxySettings } from '../../../core/folder/model.js'
import { isApproved } from '../../../core/proxy/approval.js'
import { CREDENTIALS_VARIABLE } from '../../../core/proxy/credentials.js'
import { hostsOf, isStored, loginFor, readLogins, type StoredLogin } from '../../../core/proxy/store.js'
import { describeSource } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { listed, printable } from '../../../lib/text.js'
import { mergeProxy, type ProxyEdits, type ProxyRequest, readEdits } from './flags.js'
import { type NewSettings, type SettingsChange, saveSettings } from './save.js'

export async function setProxy(dir: string, request: ProxyRequest): Promise<SettingsChange> {
  const folder = ClusterFolder.open(dir)
  const notices: string[] = []
  const edits = await readEdits(folder, request, notices)
  return saveSettings(folder, { dryRun: request.dryRun, notices }, (current) => applyEdits(current, edits, notices))
}

/** With `all`, it removes the proxy for SSH too. */
export function unsetProxy(dir: string, { all, dryRun }: { all: boolean; dryRun: boolean }): Promise<SettingsChange> {
  const notices: string[] = []
  return saveSettings(ClusterFolder.open(dir), { dryRun, notices }, ({ settings }) => {
    const sshProxy = all ? undefined : settings.sshProxy
    if (sshProxy) notices.push(`certlet's own SSH still uses sshProxy: ${sshProxy}. --all removes that too.`)
    return { sshProxy }
  })
}

function applyEdits({ dir, settings }: ClusterFolder, edits: ProxyEdits, notices: string[]): NewSettings {
  const before = settings.proxy
  const proxy = mergeProxy(before, edits)
  const sshProxy = 'sshProxy' in edits ? edits.sshProxy : settings.sshProxy
  if (!proxy || proxy === before) return { proxy, sshProxy }
  notices.push(...otherSchemeNotices(before, proxy, edits))
  const dropped = before?.noProxy.filter((entry) => !proxy.noProxy.includes(entry)) ?? []
  if (dropped.length > 0) notices.push(`--no-proxy replaces the list, which loses ${listed(dropped)}.`)
  const result = { proxy, sshProxy, caCopy: edits.caCopy }
  if (!proxy.credentials) return result
  if (process.env[CREDENTIALS_VARIABLE])
    notices.push(`${CREDENTIALS_VARIABLE} is set, and overrides the recorded credentials.`)
  // Only a flag approves a proxy: certlet.yaml may hold someone else's edit.
  if (edits.proxy.credentials)
    return { ...result, login: edits.login && { hosts: hostsOf(proxy), ...edits.login }, approve: true }
  return { ...result, ...keepCredentials(dir, before, proxy, edits, notices) }
}

/** The recorded credentials follow to a new host only with --keep-credentials. */
function keepCredentials(
  dir: string,
  before: ProxySettings | undefined,
  proxy: ProxySettings,
  { keepCredentials: isAsked }: ProxyEdits,
  notices: string[],
): { approve: boolean; login?: StoredLogin } {
  const hosts = hostsOf(proxy)
  const oldHosts = hostsOf(before ?? {})
  const newHosts = hosts.filter((host) => !oldHosts.includes(host)).join(' and ')
  const approve = isAsked || (!newHosts && before !== undefined && isApproved(dir, before) === true)
  if (proxy.credentials && !isStored(dir, proxy.credentials)) {
    if (isAsked || !newHosts) return { approve }
    throw hostChanged(`the credentials in ${describeSource(proxy.credentials)} are not for ${newHosts}`)
  }
  const logins = readLogins(dir)
  if (loginFor(logins, hosts)) return { approve }
  const login = loginFor(logins, oldHosts) ?? logins[0]
  if (login && isAsked) return { approve, login: { ...login, hosts } }
  if (login && newHosts)
    throw hostChanged(`the stored credentials are for ${login.hosts.join(' and ')}, not for ${newHosts}`)
  notices.push(`This folder holds no credentials for ${hosts.join(' and ')}. --username stores them.`)
  return { approve }
}

function hostChanged(cause: string): InputError {
  const hint = 'Add --keep-credentials to send them there, --username USER to give new ones, or --no-credentials.'
  return new InputError('proxy-host-changed', printable(cause), hint)
}

/** When only one of the two URLs is given, says what happens to the other scheme's traffic. */
function otherSchemeNotices(before: ProxySettings | undefined, after: ProxySettings, { proxy }: ProxyEdits): string[] {
  const isHttps = 'httpsProxy' in proxy
  if (isHttps === 'httpProxy' in proxy) return []
  if (!before && !isHttps)
    return ['Images are pulled over HTTPS, so that uses this proxy too. To send it direct: --https-proxy none']
  const given = isHttps ? 'httpsProxy' : 'httpProxy'
  const other = isHttps
    ? { name: 'Plain HTTP', flag: '--http-proxy', url: after.httpProxy }
    : { name: 'HTTPS', flag: '--https-proxy', url: after.httpsProxy }
  if (before?.[given] === after[given]) return []
  if (!other.url) return [`${other.name} goes direct. To send it through a proxy too, add ${other.flag}.`]
  if (other.url !== before?.[given]) return []
  return [`${other.name} still goes through ${other.url}. To change that, add ${other.flag}.`]
}
