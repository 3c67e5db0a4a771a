// What the folder is to hold: what it has, with what `proxy set` was given.

import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { CredentialsSource, ProxySettings } from '../../../core/folder/model.js'
import { approves, readApproval } from '../../../core/proxy/approval.js'
import { CREDENTIALS_VARIABLE } from '../../../core/proxy/credentials.js'
import { hostsOf, isStored, loginFor, readLogins, type StoredLogin } from '../../../core/proxy/store.js'
import { describeSource } from '../../../core/proxy/values.js'
import { codeOf, InputError } from '../../../lib/errors.js'
import type { Credentials } from '../../../lib/net/proxy.js'
import { listed, printable } from '../../../lib/text.js'
import type { ProxyRecord } from './save.js'
import { type GivenUrl, otherScheme } from './urls.js'

/** The request, checked, and with its files read. Undefined keeps a part, and an empty one clears it. */
export interface Given {
  https: GivenUrl | undefined
  http: GivenUrl | undefined
  noProxy: string[] | undefined
  ca: { file?: string; copy?: string | undefined } | undefined
  ssh: { proxy?: string } | undefined
  credentials: { source?: CredentialsSource; login?: Credentials } | undefined
  keepCredentials: boolean
}

export function merged(before: ProxySettings | undefined, given: Given): ProxySettings | undefined {
  const { https, http, noProxy, ca, credentials } = given
  if (!(https || http || noProxy || ca || credentials || given.keepCredentials)) return before
  const httpProxy = http ? http.url : before?.httpProxy
  // Whoever first names "the HTTP proxy" means image pulls too.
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

export function decide({ dir, settings }: ClusterFolder, given: Given, notices: string[]): ProxyRecord {
  const before = settings.proxy
  const proxy = merged(before, given)
  const sshProxy = given.ssh ? given.ssh.proxy : settings.sshProxy
  if (!proxy || proxy === before) return { proxy, sshProxy }
  if (!given.https !== !given.http) notices.push(...otherScheme(before, proxy, given.https ? 'https' : 'http'))
  const dropped = before?.noProxy.filter((entry) => !proxy.noProxy.includes(entry)) ?? []
  if (dropped.length > 0) notices.push(`--no-proxy replaces the list, which loses ${listed(dropped)}.`)
  if (proxy.credentials && process.env[CREDENTIALS_VARIABLE])
    notices.push(`${CREDENTIALS_VARIABLE} is set, and overrides the recorded credentials.`)
  const login = loginToStore(dir, before, proxy, given, notices)
  return { proxy, sshProxy, caCopy: given.ca?.copy, login, approve: isApproved(dir, before, proxy, given) }
}

/** Only what is typed approves a proxy: certlet.yaml may hold someone else's edit. */
function isApproved(dir: string, before: ProxySettings | undefined, proxy: ProxySettings, given: Given): boolean {
  if (!proxy.credentials) return false
  if (given.credentials || given.keepCredentials) return true
  const newHosts = hostsOf(proxy).filter((host) => !hostsOf(before ?? {}).includes(host))
  if (newHosts.length === 0) return before !== undefined && approves(readApproval(dir), before)
  if (isStored(dir, proxy.credentials)) return false
  throw hostChanged(`the credentials in ${describeSource(proxy.credentials)} are not for ${newHosts.join(' and ')}`)
}

function hostChanged(cause: string): InputError {
  const hint = 'Add --keep-credentials to send them there, --username USER for others, or --no-credentials.'
  return new InputError('proxy-host-changed', printable(cause), hint)
}

function loginToStore(
  dir: string,
  before: ProxySettings | undefined,
  proxy: ProxySettings,
  given: Given,
  notices: string[],
): ProxyRecord['login'] {
  const [hosts, oldHosts] = [hostsOf(proxy), hostsOf(before ?? {})]
  const newHosts = hosts.filter((host) => !oldHosts.includes(host)).join(' and ')
  if (given.credentials?.login) return { wanted: { hosts, ...given.credentials.login }, earlier: readableLogins(dir) }
  if (given.credentials || !isStored(dir, proxy.credentials)) return undefined
  const earlier = readLogins(dir)
  if (loginFor(earlier, hosts)) return undefined
  const login = loginFor(earlier, oldHosts) ?? earlier[0]
  if (login && given.keepCredentials) return { wanted: { ...login, hosts }, earlier }
  if (login && newHosts)
    throw hostChanged(`the stored credentials are for ${login.hosts.join(' and ')}, not for ${newHosts}`)
  notices.push(`This folder holds no credentials for ${hosts.join(' and ')}. --username stores them.`)
  return undefined
}

/** Storing a login is how a damaged file is mended. */
function readableLogins(dir: string): StoredLogin[] {
  try {
    return readLogins(dir)
  } catch (error) {
    if (codeOf(error) === 'bad-state') return []
    throw error
  }
}
