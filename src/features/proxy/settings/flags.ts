// Reads the flags of `proxy set`. That may wait for a person, a pipe or a cluster, so the folder is not locked yet.

import { isDeepStrictEqual } from 'node:util'
import type { Settings } from '../../../core/folder/config/schema.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { ProxySettings } from '../../../core/folder/model.js'
import { checkLogin } from '../../../core/proxy/login.js'
import { parseNoProxy } from '../../../core/proxy/no-proxy.js'
import { hostsOf, loginFor, readLogins, STORED_CA, STORED_LOGINS } from '../../../core/proxy/store.js'
import { isNone, parseHttpProxy, parseSshProxy } from '../../../core/proxy/values.js'
import { InputError } from '../../../lib/errors.js'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'
import { type Credentials, portOf } from '../../../lib/net/proxy.js'
import { copyOfCa } from './ca.js'
import { askLogin, type CredentialsRequest, parseSourceFlags, refuseTwoSources, spaceNotices } from './credentials.js'

/** The flags as typed. A missing one keeps its setting, and "none" clears it. */
export interface ProxyRequest extends CredentialsRequest {
  httpsProxy?: string | undefined
  httpProxy?: string | undefined
  noProxy?: string[] | undefined
  caFile?: string | undefined
  sshProxy?: string | undefined
  dryRun?: boolean | undefined
}

/** A key that is absent keeps its setting, and one that is undefined clears it. */
export interface ProxyEdits extends Pick<Settings, 'sshProxy'> {
  proxy: Partial<ProxySettings>
  /** The text of the folder's copy of the CA. */
  caCopy?: string | undefined
  /** Credentials to store. */
  login?: Credentials
  keepCredentials?: boolean | undefined
}

export async function readEdits(folder: ClusterFolder, request: ProxyRequest, notices: string[]): Promise<ProxyEdits> {
  const { caFile, sshProxy, noProxy, keepCredentials } = request
  const https = parseUrlFlag(request.httpsProxy, '--https-proxy', notices)
  const http = parseUrlFlag(request.httpProxy, '--http-proxy', notices)
  const typed = https?.credentials ?? http?.credentials
  if (http?.credentials && !isDeepStrictEqual(typed, http.credentials)) {
    const hint = 'certlet keeps one user and password for both proxies.'
    throw new InputError('usage', 'the two URLs hold different credentials', hint)
  }
  refuseTwoSources(request, typed)
  const proxy: ProxyEdits['proxy'] = {}
  const edits: ProxyEdits = { proxy, keepCredentials }
  if (https) proxy.httpsProxy = https.url
  if (http) proxy.httpProxy = http.url
  if (noProxy) proxy.noProxy = parseNoProxyFlag(noProxy)
  if (caFile !== undefined) proxy.caFile = isNone(caFile) ? undefined : STORED_CA
  if (caFile !== undefined && proxy.caFile) edits.caCopy = copyOfCa(folder.dir, caFile, notices)
  if (sshProxy !== undefined) edits.sshProxy = isNone(sshProxy) ? undefined : parseSshProxy(sshProxy, '--ssh-proxy')
  const source = await parseSourceFlags(folder.dir, request, notices)
  if (source || request.noCredentials) proxy.credentials = source
  if (!typed && request.username === undefined && !request.passwordStdin) return edits

  proxy.credentials = { file: STORED_LOGINS }
  // Check the rest first, so that nobody types a password for a command that is then refused.
  const hosts = hostsOf(mergeProxy(folder.settings.proxy, edits) ?? {})
  if (typed && hosts.length > 1 && !(https?.credentials && http?.credentials)) {
    const cause = 'the credentials in one URL would also be sent to the other proxy, which is another host'
    throw new InputError('proxy-host-changed', cause, 'If they are good for both, give them with --username.')
  }
  const untyped = hosts.filter((host) => !hostsOf(proxy).includes(host))
  const user = request.username?.trim() ?? typed?.user ?? storedUser(folder.dir, untyped)
  const login = typed?.password ? checkLogin(typed, 'the URL') : await askLogin(user, request)
  notices.push(...spaceNotices(login))
  return { ...edits, login }
}

export function mergeProxy(before: ProxySettings | undefined, edits: ProxyEdits): ProxySettings | undefined {
  if (Object.keys(edits.proxy).length === 0 && !edits.keepCredentials) return before
  // A first --http-proxy given alone is meant for image pulls too.
  const proxy = { ...(before ?? { httpsProxy: edits.proxy.httpProxy, noProxy: [] }), ...edits.proxy }
  if (proxy.httpsProxy || proxy.httpProxy) return proxy
  const hint = before ? 'To do without one, run: certlet proxy unset' : 'Add --https-proxy URL.'
  throw new InputError('usage', 'the proxy would have no URL', hint)
}

/** Undefined without the flag, and empty for "none". */
function parseUrlFlag(text: string | undefined, flag: string, notices: string[]) {
  if (text === undefined) return undefined
  if (isNone(text)) return {}
  if (text.trim() === '') throw new InputError('bad-value', `${flag} is empty`, 'Give a URL, or "none" to clear it.')
  const { url, credentials } = parseHttpProxy(text, flag)
  const at = text.lastIndexOf('@')
  const login = text.slice(0, Math.max(at, 0))
  if (credentials?.password)
    notices.push("The password in the URL may be in your shell's history. --username asks for it instead.")
  if (credentials && /%[\da-f]{2}/i.test(login)) {
    const asTyped = login.includes(credentials.user) && login.endsWith(credentials.password)
    const reading = asTyped ? 'taken as typed' : 'decoded'
    notices.push(`Each %XX in the URL's credentials was ${reading}. If that is wrong, give them with --username.`)
  }
  if (!/:\d+(\/|\s*$)/.test(text.slice(at + 1))) notices.push(`${url.origin} has no port, so ${portOf(url)} is used.`)
  if (isLoopback(hostOf(url))) notices.push(`On a node, ${url.hostname} is that node itself.`)
  return { url: url.origin, credentials }
}

function parseNoProxyFlag(lists: string[]): string[] {
  const entries = parseNoProxy(lists, '--no-proxy')
  if (entries.length > 0 && !entries.includes('none')) return entries
  if (entries.length === 1) return []
  const hint = 'Give the whole list, as a.com,10.0.0.0/8.'
  throw new InputError('bad-value', '--no-proxy needs entries, or "none" alone', hint)
}

/** The user for a password that is given alone. The stored login must cover the hosts that were not typed with it. */
function storedUser(dir: string, hosts: readonly string[]): string {
  const login = loginFor(readLogins(dir), hosts)
  if (login) return login.user
  const cause = `this folder holds no user for that password${hosts.length > 0 ? ` at ${hosts.join(' and ')}` : ''}`
  throw new InputError('usage', cause, 'Add --username USER.')
}
