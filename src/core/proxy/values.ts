// Checks of the proxy's settings. None quotes its value, as a password may have been typed in its place.
import { InputError } from '../../lib/errors.js'
import { isNamespace, isObjectName } from '../../lib/kube/names.js'
import { type ProxyServer, parseProxy } from '../../lib/net/proxy.js'
import type { CredentialsSource } from '../folder/model.js'

export function credentialsInUrl(what: string): InputError {
  const hint =
    'Take them out: certlet.yaml is for git. certlet proxy set --username USER stores those for the nodes, ' +
    'and "sshProxy: env" takes those of HTTPS_PROXY. If the file was committed, change the password.'
  return new InputError('bad-value', `${what} holds credentials`, hint)
}

export const isNone = (text: string): boolean => text.trim().toLowerCase() === 'none'

/** Parses a URL from a flag, where it may hold credentials. */
export function parseHttpProxy(text: string, what: string): ProxyServer {
  if (!/^\s*(?!https?:)[a-z][a-z0-9+.-]*:\/\//i.test(text)) return parseProxy(text, what)
  const hint = 'certlet checks a proxy by HTTP CONNECT, so SOCKS will not do. Give its HTTP port: http://HOST:PORT.'
  throw new InputError('bad-value', `${what} is not an http:// or https:// proxy`, hint)
}

export function parseProxyUrl(text: string, what: string): string {
  if (text.includes('@')) throw credentialsInUrl(what)
  if (isNone(text)) throw new InputError('bad-value', `${what} is not a URL`, 'For no proxy, remove the line.')
  return parseHttpProxy(text, what).url.origin
}

export function parseSshProxy(text: string, what: string): string {
  return text.trim().toLowerCase() === 'env' ? 'env' : parseProxyUrl(text, what)
}

export function parseVariableName(text: string, what: string): string {
  if (/^[A-Za-z_]\w{0,127}$/.test(text.trim())) return text.trim()
  const hint = 'Give the name, such as PROXY_LOGIN, without "$". The variable holds user:password.'
  throw new InputError('bad-value', `${what} is not the name of an environment variable`, hint)
}

export function parseSecretName(text: string, what: string): string {
  const [namespace = '', name = '', ...rest] = text.trim().split('/')
  if (isNamespace(namespace) && isObjectName(name) && rest.length === 0) return text.trim()
  const hint = 'Name the Secret in lower case, such as kube-system/proxy-login.'
  throw new InputError('bad-value', `${what} is not NAMESPACE/NAME`, hint)
}

export function onlySource(written: { [key in 'env' | 'file' | 'secret']?: string | undefined }): CredentialsSource {
  const { env, file, secret } = written
  const [source, ...more] = [env && { env }, file && { file }, secret && { secret }].filter(Boolean)
  if (source && more.length === 0) return source
  throw new InputError('bad-value', 'credentials must name one source', 'Give one of env, file and secret.')
}

export function describeSource(source: CredentialsSource): string {
  if ('env' in source) return `the variable ${source.env}`
  return 'secret' in source ? `the Secret ${source.secret}` : `the file ${source.file}`
}
