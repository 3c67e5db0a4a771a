import { InputError, tryOr } from '../errors.js'

/** Plain, never percent-encoded. */
export interface Credentials {
  user: string
  password: string
}

export interface ProxyServer {
  /** Holds no user or password. */
  url: URL
  credentials?: Credentials | undefined
}

const PORTS: Record<string, number> = { 'http:': 80, 'https:': 443, 'socks5:': 1080, 'socks5h:': 1080 }
const SCHEME = /^\s*[a-z][a-z0-9+.-]*:\/\//i
const MAX_LENGTH = 8192

/** Reads `[scheme://][user:password@]host[:port]`. An error quotes none of it: a misplaced password could be anywhere. */
export function parseProxy(text: string, what: string): ProxyServer {
  const invalid = (problem: string, hint = 'Write it as http://HOST:PORT, or as http://USER:PASSWORD@HOST:PORT.') =>
    new InputError('proxy-invalid', `${what} ${problem}`, hint)
  if (text.length > MAX_LENGTH) throw invalid(`is longer than ${MAX_LENGTH} characters`)
  const { scheme, login, address } = partsOf(text.trim())
  const protocol = scheme.slice(0, -2).toLowerCase() || 'http:'
  if (!(protocol in PORTS)) throw invalid('is not an http://, https://, socks5:// or socks5h:// proxy')
  if (/\.pac$|\/wpad\.dat$/i.test(address) && address.includes('/'))
    throw invalid('names a proxy auto-config script', 'Give the proxy that the script names, as http://HOST:PORT.')
  // As in Go, a path is ignored.
  const [, host, port = ''] = /^(\[[\da-f:.]+\]|[\p{L}\p{M}\p{N}._-]+)(:\d*)?(?:\/\S*)?$/iu.exec(address) ?? []
  if (!host || !URL.canParse(`http://${host}${port}`) || /^:0+$/.test(port)) throw invalid('has no valid host and port')
  const url = new URL(`${protocol}//${new URL(`http://${host}`).hostname}${port}`)
  if (!login) return { url }
  const [user = '', ...password] = login.split(':')
  return { url, credentials: { user: decoded(user), password: decoded(password.join(':')) } }
}

/** The URL with its credentials. Treat it as a secret. */
export function proxyText({ url, credentials }: ProxyServer): string {
  const login = credentials ? `${encoded(credentials.user)}:${encoded(credentials.password)}@` : ''
  return `${url.protocol}//${login}${url.host}`
}

/** A proxy variable's value, however malformed, without its credentials. */
export function redacted(text: string): string {
  const { scheme, login, address } = partsOf(text)
  return login === undefined ? text : `${scheme}***@${address}`
}

/** Upper case wins, unless it is empty. */
export function variableIn(env: NodeJS.ProcessEnv, upper: string): { name: string; value: string } | undefined {
  const name = [upper, upper.toLowerCase()].find((candidate) => env[candidate]?.trim())
  return name === undefined ? undefined : { name, value: env[name] ?? '' }
}

export function portOf(url: URL): number {
  return Number(url.port || PORTS[url.protocol])
}

function partsOf(text: string): { scheme: string; login: string | undefined; address: string } {
  const scheme = SCHEME.exec(text)?.[0] ?? ''
  const rest = text.slice(scheme.length)
  const at = rest.lastIndexOf('@')
  return { scheme, login: at < 0 ? undefined : rest.slice(0, at), address: rest.slice(at + 1) }
}

/** Text that is not valid percent-encoding is taken literally. */
const decoded = (text: string): string => tryOr(text, () => decodeURIComponent(text))

function encoded(text: string): string {
  return text.replace(/[^A-Za-z0-9._~-]+/g, (run) =>
    Buffer.from(run).toString('hex').toUpperCase().replace(/../g, '%$&'),
  )
}
