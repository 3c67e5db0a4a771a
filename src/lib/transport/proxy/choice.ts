import { hostPort } from '../../net/dial.js'
import { noProxyMatcher } from '../../net/no-proxy.js'
import { type Credentials, type ProxyServer, parseProxy, portOf, variableIn } from '../../net/proxy.js'
import { proxyFor } from '../../net/route.js'

/** What the operator asked for. With "env", HTTPS_PROXY and NO_PROXY decide for each host. */
export type ProxyChoice = ProxyServer | 'env' | 'none'

const PROXY_VARIABLES = ['CERTLET_SSH_PROXY', 'HTTPS_PROXY', 'HTTP_PROXY']

export function parseProxyChoice(text: string, what: string): ProxyChoice {
  const keyword = text.trim().toLowerCase()
  return keyword === 'env' || keyword === 'none' ? keyword : parseProxy(text, what)
}

/** Undefined for a direct connection. Loopback is always direct: through a proxy, it would be the proxy's own machine. */
export function proxyTo(choice: ProxyChoice | undefined, host: string, port: number): ProxyServer | undefined {
  if (choice === undefined || choice === 'none') return undefined
  if (choice !== 'env') return noProxyMatcher('')(host, port) ? undefined : choice
  const target = `https://${hostPort(host, port)}`
  return URL.canParse(target) ? proxyFor(new URL(target)) : undefined
}

export const isSameProxy = (a: URL, b: URL): boolean => a.hostname === b.hostname && portOf(a) === portOf(b)

/** Only from a variable that names the same proxy. */
export function credentialsInEnvironment(url: URL): Credentials | undefined {
  for (const name of PROXY_VARIABLES) {
    const named = proxyIn(name)
    if (named?.credentials?.password && isSameProxy(named.url, url)) return named.credentials
  }
  return undefined
}

function proxyIn(name: string): ProxyServer | undefined {
  try {
    return parseProxy(variableIn(process.env, name)?.value ?? '', name)
  } catch {
    // This is only a search for a password. The client that uses the variable reports that it is invalid.
    return undefined
  }
}
