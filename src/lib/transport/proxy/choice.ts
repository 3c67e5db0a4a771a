import { CertletError } from '../../errors.js'
import { hostPort } from '../../net/dial.js'
import { noProxyMatcher } from '../../net/no-proxy.js'
import { type ProxyServer, parseProxy, portOf, variableIn } from '../../net/proxy.js'
import { routeFromEnvironment } from '../../net/route.js'

/** What the operator asked for. With "env", HTTPS_PROXY and NO_PROXY decide for each host. */
export type ProxyChoice = ProxyServer | 'env' | 'none'

export const isProxy = (choice: ProxyChoice | undefined) => choice !== undefined && choice !== 'none'

export function parseProxyChoice(text: string, what: string): ProxyChoice {
  const keyword = text.trim().toLowerCase()
  return keyword === 'env' || keyword === 'none' ? keyword : parseProxy(text, what)
}

/** Undefined for a direct connection. Loopback is always direct: through a proxy, it would be the proxy's own machine. */
export function proxyTo(choice: ProxyChoice | undefined, host: string, port: number): ProxyServer | undefined {
  if (!isProxy(choice)) return undefined
  if (choice !== 'env') return noProxyMatcher('')(host, port) ? undefined : choice
  const target = `https://${hostPort(host, port)}`
  const route = URL.canParse(target) ? routeFromEnvironment(new URL(target)) : 'direct'
  return route === 'direct' ? undefined : route.proxy
}

export const isSameProxy = (a: URL, b: URL): boolean => a.hostname === b.hostname && portOf(a) === portOf(b)

/** Explains an unreachable host when only one of HTTPS_PROXY and "env" is set, as often happens under cron or sudo. */
export function suggestProxy(choice: ProxyChoice | undefined, error: unknown): unknown {
  if (!(error instanceof CertletError) || error.code !== 'unreachable') return error
  const variable = variableIn(process.env, 'HTTPS_PROXY')
  if (choice === 'env' && !variable) {
    const message = `${error.message} (dialled directly, as HTTPS_PROXY is not set)`
    return new CertletError(error.code, message, error.hint, { cause: error })
  }
  if (choice !== undefined || !variable) return error
  const hint = `${error.hint} SSH follows ${variable.name} only with: --ssh-proxy env`
  return new CertletError(error.code, error.message, hint, { cause: error })
}
