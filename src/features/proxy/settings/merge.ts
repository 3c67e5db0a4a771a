// Merges the flags of `proxy set` into the folder's settings, and decides where the credentials may go.
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { CredentialsSource, ProxySettings } from '../../../core/folder/model.js'
import { isApproved } from '../../../core/proxy/approval.js'
import { CREDENTIALS_VARIABLE } from '../../../core/proxy/credentials.js'
import { hostsOf, isStored, loginFor, readLogins, type StoredLogin } from '../../../core/proxy/store.js'
import { describeSource } from '../../../core/proxy/values.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import type { Credentials } from '../../../lib/net/proxy.js'
import { listed, printable } from '../../../lib/text.js'
import type { CaFlag } from './ca.js'
import type { NewSettings } from './save.js'
import { otherSchemeNotices, type UrlFlag } from './urls.js'

/** The parsed flags. Undefined keeps a setting, and an empty value clears it. */
export interface ProxyEdits {
  https: UrlFlag | undefined
  http: UrlFlag | undefined
  noProxy: string[] | undefined
  ca: CaFlag | undefined
  ssh: { proxy?: string } | undefined
  credentials: { source?: CredentialsSource; login?: Credentials } | undefined
  keepCredentials: boolean
}

export function mergeProxy(before: ProxySettings | undefined, edits: ProxyEdits): ProxySettings | undefined {
  const { https, http, noProxy, ca, credentials } = edits
  if (!(https || http || noProxy || ca || credentials || edits.keepCredentials)) return before
  const httpProxy = http ? http.url : before?.httpProxy
  // A first --http-proxy given alone is meant for image pulls too.
  const httpsProxy = https ? https.url : before ? before.httpsProxy : httpProxy
  if (!httpsProxy && !httpProxy) {
    const hint = before ? 'To do without one, run: certlet proxy unset' : 'Add --https-proxy URL.'
    throw new InputError('usage', 'the proxy would have no URL', hint)
  }
  const caFile = ca ? ca.file : before?.caFile
  const source = credentials ? credentials.source : before?.credentials
  return {
    ...(httpsProxy && { httpsProxy }),
    ...(httpProxy && { httpProxy }),
    noProxy: noProxy ?? before?.noProxy ?? [],
    ...(caFile && { caFile }),
    ...(source && { credentials: source }),
  }
}

export function applyEdits({ dir, settings }: ClusterFolder, edits: ProxyEdits, notices: string[]): NewSettings {
  const before = settings.proxy
  const proxy = mergeProxy(before, edits)
  const sshProxy = edits.ssh ? edits.ssh.proxy : settings.sshProxy
  if (!proxy || proxy === before) return { proxy, sshProxy }
  if (!edits.https !== !edits.http) notices.push(...otherSchemeNotices(before, proxy, edits.https ? 'https' : 'http'))
  const dropped = before?.noProxy.filter((entry) => !proxy.noProxy.includes(entry)) ?? []
  if (dropped.length > 0) notices.push(`--no-proxy replaces the list, which loses ${listed(dropped)}.`)
  if (proxy.credentials && process.env[CREDENTIALS_VARIABLE])
    notices.push(`${CREDENTIALS_VARIABLE} is set, and overrides the recorded credentials.`)
  const login = loginToStore(dir, before, proxy, edits, notices)
  return { proxy, sshProxy, caCopy: edits.ca?.copy, login, approve: shouldApprove(dir, before, proxy, edits) }
}

/** Only a flag approves a proxy: certlet.yaml may hold someone else's edit. */
function shouldApprove(
  dir: string,
  before: ProxySettings | undefined,
  proxy: ProxySettings,
  edits: ProxyEdits,
): boolean {
  if (!proxy.credentials) return false
  if (edits.credentials || edits.keepCredentials) return true
  const newHosts = hostsOf(proxy).filter((host) => !hostsOf(before ?? {}).includes(host))
  if (newHosts.length === 0) return before !== undefined && isApproved(dir, before) === true
  if (isStored(dir, proxy.credentials)) return false
  throw hostChanged(`the credentials in ${describeSource(proxy.credentials)} are not for ${newHosts.join(' and ')}`)
}

function hostChanged(cause: string): InputError {
  const hint = 'Add --keep-credentials to send them there, --username USER to give new ones, or --no-credentials.'
  return new InputError('proxy-host-changed', printable(cause), hint)
}

function loginToStore(
  dir: string,
  before: ProxySettings | undefined,
  proxy: ProxySettings,
  edits: ProxyEdits,
  notices: string[],
): NewSettings['login'] {
  const [hosts, oldHosts] = [hostsOf(proxy), hostsOf(before ?? {})]
  const newHosts = hosts.filter((host) => !oldHosts.includes(host)).join(' and ')
  if (edits.credentials?.login) return { wanted: { hosts, ...edits.credentials.login }, earlier: readableLogins(dir) }
  if (edits.credentials || !isStored(dir, proxy.credentials)) return undefined
  const earlier = readLogins(dir)
  if (loginFor(earlier, hosts)) return undefined
  const login = loginFor(earlier, oldHosts) ?? earlier[0]
  if (login && edits.keepCredentials) return { wanted: { ...login, hosts }, earlier }
  if (login && newHosts)
    throw hostChanged(`the stored credentials are for ${login.hosts.join(' and ')}, not for ${newHosts}`)
  notices.push(`This folder holds no credentials for ${hosts.join(' and ')}. --username stores them.`)
  return undefined
}

/** A damaged file counts as empty, because storing a new login is the way to repair it. */
function readableLogins(dir: string): StoredLogin[] {
  try {
    return readLogins(dir)
  } catch (error) {
    if (codeOf(error) === 'bad-state') return []
    throw error
  }
}
