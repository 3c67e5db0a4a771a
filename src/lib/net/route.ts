import { hostOf } from './dial.js'
import { noProxyMatcher } from './no-proxy.js'
import { type ProxyServer, parseProxy, portOf, variableIn } from './proxy.js'

/** A proxy, with the text that an error about it needs. */
export interface ProxyRoute {
  proxy: ProxyServer
  /** Where it was set, such as HTTPS_PROXY. */
  source: string
  /** How to go direct instead, such as "add a.example to NO_PROXY". */
  bypassHint: string
  /** How to change the password, if editing the source does not do it. */
  passwordHint?: string
}

export type Route = ProxyRoute | 'direct'

/** Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY as Go's programs do. */
export function routeFromEnvironment(target: URL, env: NodeJS.ProcessEnv = process.env): Route {
  const variable = variableIn(env, target.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY')
  const noProxy = variableIn(env, 'NO_PROXY')
  if (!variable || noProxyMatcher(noProxy?.value ?? '')(target.hostname, portOf(target))) return 'direct'
  // Name the variable that is in use: a new NO_PROXY would hide an existing no_proxy.
  const bypassHint = `add ${hostOf(target)} to ${noProxy?.name ?? 'NO_PROXY'}`
  return { proxy: parseProxy(variable.value, variable.name), source: variable.name, bypassHint }
}

/** Follows a server's address in a message. Empty for a direct connection. */
export function describeRoute(route: Route): string {
  if (route === 'direct') return ''
  const { protocol, host } = route.proxy.url
  return ` through the proxy ${protocol}//${host} (from ${route.source})`
}

export function withBypassHint(hint: string, route: Route): string {
  return route === 'direct' ? hint : `${hint} To go direct, ${route.bypassHint}.`
}

/** For an untrusted certificate. `trustHint` says how to trust the proxy's CA, if that is an option. */
export function withInterceptionHint(hint: string, route: Route, trustHint?: string): string {
  if (route === 'direct') return hint
  const remedies = `have it exempt this host${trustHint ? `, or ${trustHint}` : ''}`
  return withBypassHint(`${hint} If the proxy intercepts TLS, ${remedies}.`, route)
}
