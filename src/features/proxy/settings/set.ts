import { ClusterFolder } from '../../../core/folder/folder.js'
import type { ProxySettings } from '../../../core/folder/model.js'
import { checkLogin } from '../../../core/proxy/login.js'
import { parseNoProxy } from '../../../core/proxy/no-proxy.js'
import { hostsOf, loginFor, readLogins, STORED_LOGINS } from '../../../core/proxy/store.js'
import { isNone, parseSshProxy } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { parseCaFlag } from './ca.js'
import { askLogin, type CredentialsRequest, parseSourceFlags, refuseTwoSources, spaceNotices } from './credentials.js'
import { applyEdits, mergeProxy, type ProxyEdits } from './merge.js'
import { type SettingsChange, saveSettings } from './save.js'
import { credentialsInUrls, parseUrlFlag } from './urls.js'

/** The flags as typed. A missing one keeps its setting, and "none" clears it. */
export interface ProxyRequest extends CredentialsRequest {
  httpsProxy?: string | undefined
  httpProxy?: string | undefined
  noProxy?: string[] | undefined
  caFile?: string | undefined
  sshProxy?: string | undefined
  dryRun?: boolean | undefined
}

const STORED = { file: STORED_LOGINS }

/** Records a proxy in the folder. No node is touched. */
export async function setProxy(dir: string, request: ProxyRequest): Promise<SettingsChange> {
  const folder = ClusterFolder.open(dir)
  const notices: string[] = []
  const edits = await readEdits(folder, request, notices)
  return saveSettings(folder, { dryRun: request.dryRun, notices }, (current) => applyEdits(current, edits, notices))
}

/** Removes the nodes' proxy from the folder, and with `all` the one for SSH too. No node is touched. */
export function unsetProxy(dir: string, { all, dryRun }: { all: boolean; dryRun: boolean }): Promise<SettingsChange> {
  const notices: string[] = []
  return saveSettings(ClusterFolder.open(dir), { dryRun, notices }, ({ settings }) => {
    const sshProxy = all ? undefined : settings.sshProxy
    if (sshProxy) notices.push(`certlet's own SSH still uses sshProxy: ${sshProxy}. --all removes that too.`)
    return { sshProxy }
  })
}

/** It may wait for a person, a pipe or a cluster, so it runs before the lock is taken. */
async function readEdits(folder: ClusterFolder, request: ProxyRequest, notices: string[]): Promise<ProxyEdits> {
  const { caFile, sshProxy, noProxy } = request
  const https = parseUrlFlag(request.httpsProxy, '--https-proxy', notices)
  const http = parseUrlFlag(request.httpProxy, '--http-proxy', notices)
  const typed = credentialsInUrls(https, http)
  refuseTwoSources(request, typed)
  const edits: ProxyEdits = {
    https,
    http,
    noProxy: noProxy && parseNoProxyFlag(noProxy),
    ca: caFile === undefined ? undefined : parseCaFlag(folder.dir, caFile, notices),
    ssh: sshProxy === undefined ? undefined : isNone(sshProxy) ? {} : { proxy: parseSshProxy(sshProxy, '--ssh-proxy') },
    credentials: request.noCredentials ? {} : undefined,
    keepCredentials: Boolean(request.keepCredentials),
  }
  const source = await parseSourceFlags(folder.dir, request, notices)
  if (source) return { ...edits, credentials: { source } }
  if (!typed && request.username === undefined && !request.passwordStdin) return edits

  // Check the rest first, so that nobody types a password for a command that is then refused.
  const proxy = mergeProxy(folder.settings.proxy, { ...edits, credentials: { source: STORED } })
  if (typed) refuseOtherHost(proxy, edits)
  const user = request.username?.trim() ?? typed?.user ?? storedUser(folder.dir, proxy, edits)
  const login = typed?.password ? checkLogin(typed, 'the URL') : await askLogin(user, request)
  notices.push(...spaceNotices(login))
  return { ...edits, credentials: { source: STORED, login } }
}

function parseNoProxyFlag(lists: string[]): string[] {
  const entries = parseNoProxy(lists, '--no-proxy')
  if (entries.length > 0 && !entries.includes('none')) return entries
  if (entries.length === 1) return []
  throw new InputError(
    'bad-value',
    '--no-proxy needs entries, or "none" alone',
    'Give the whole list, as a.com,10.0.0.0/8.',
  )
}

function refuseOtherHost(proxy: ProxySettings | undefined, { https, http }: ProxyEdits): void {
  if (hostsOf(proxy ?? {}).length < 2 || (https?.credentials && http?.credentials)) return
  const cause = 'the credentials in one URL would also be sent to the other proxy, which is another host'
  throw new InputError('proxy-host-changed', cause, 'If they are good for both, give them with --username.')
}

/** The user for a password that is given alone. The stored login must cover each host that was not typed with it. */
function storedUser(dir: string, proxy: ProxySettings | undefined, { https, http }: ProxyEdits): string {
  const typed = hostsOf({ httpsProxy: https?.url, httpProxy: http?.url })
  const others = hostsOf(proxy ?? {}).filter((host) => !typed.includes(host))
  const login = loginFor(readLogins(dir), others)
  if (login) return login.user
  const cause = `this folder holds no user for that password${others.length > 0 ? ` at ${others.join(' and ')}` : ''}`
  throw new InputError('usage', cause, 'Add --username USER.')
}
