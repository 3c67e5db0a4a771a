import { noProxyMatcher } from '../../net/no-proxy.js'
import { type Credentials, type ProxyServer, parseProxy, portOf, proxyFor, variableIn } from '../../net/proxy.js'
import { hostPort } from '../failures.js'

/** What the operator asked for. With "env", HTTPS_PROXY and NO_PROXY decide for each host. */
export type ProxyChoice = ProxyServer | 'env' | 'none'

const HOLDERS = ['CERTLET_SSH_PROXY', 'HTTPS_PROXY', 'HTTP_PROXY']

export function parseProxyChoice(text: string, what: string): ProxyChoice {
  const word = text.trim().toLowerCase()
  return word === 'env' || word === 'none' ? word : parseProxy(text, what)
}

/** Undefined where the way is direct. It always is to loopback, which at the proxy would be the proxy's own machine. */
export function proxyTo(choice: ProxyChoice | undefined, host: string, port: number): ProxyServer | undefined {
  if (choice === undefined || choice === 'none') return undefined
  if (choice !== 'env') return noProxyMatcher('')(host, port) ? undefined : choice
  const target = `https://${hostPort(host, port)}`
  return URL.canParse(target) ? proxyFor(new URL(target)) : undefined
}

export const isSameProxy = (a: URL, b: URL): boolean => a.hostname === b.hostname && portOf(a) === portOf(b)

/** From a variable that names this very proxy. */
export function credentialsInEnvironment(url: URL): Credentials | undefined {
  for (const name of HOLDERS) {
    const named = proxyIn(name)
    if (named?.credentials?.password && isSameProxy(named.url, url)) return named.credentials
  }
  return undefined
}

function proxyIn(name: string): ProxyServer | undefined {
  try {
    return parseProxy(variableIn(process.env, name)?.value ?? '', name)
  } catch {
    // It is only being searched for a password. Whatever is steered by it reports the fault.
    return undefined
  }
}
