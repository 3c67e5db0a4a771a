import { type ProxyServer, parseProxy, proxyVariableFor } from './proxy.js'

/** A way through a proxy, with the words that an error about it needs. */
export interface ProxyRoute {
  proxy: ProxyServer
  /** Where it was set, such as HTTPS_PROXY. */
  source: string
  /** How to go direct instead, such as "add a.example to NO_PROXY". */
  bypassHint: string
  /** How to change the password, where that is not by editing the source. */
  passwordHint?: string
}

export type Route = ProxyRoute | 'direct'

/** By HTTPS_PROXY, HTTP_PROXY and NO_PROXY. */
export function routeFromEnvironment(target: URL, env: NodeJS.ProcessEnv = process.env): Route {
  const variable = proxyVariableFor(target, env)
  if (!variable) return 'direct'
  // The list in lower case would be hidden by a new one in upper case.
  const list = !env.NO_PROXY && env.no_proxy ? 'no_proxy' : 'NO_PROXY'
  const wayRound = `add ${target.hostname.replace(/^\[|\]$/g, '')} to ${list}`
  return { proxy: parseProxy(variable.value, variable.name), source: variable.name, bypassHint: wayRound }
}

/** Follows a server's address in a message. Empty for the direct way. */
export function describeRoute(route: Route): string {
  if (route === 'direct') return ''
  const { protocol, host } = route.proxy.url
  return ` through the proxy ${protocol}//${host} (from ${route.source})`
}

export function withBypassHint(hint: string, route: Route): string {
  return route === 'direct' ? hint : `${hint} To go direct, ${route.bypassHint}.`
}

/** For a certificate that is not trusted. `trustIt` says how to trust the proxy's CA, where that is sound. */
export function withInterceptionHint(hint: string, route: Route, trustIt?: string): string {
  if (route === 'direct') return hint
  const ways = `have it exempt this host${trustIt ? `, or ${trustIt}` : ''}`
  return withBypassHint(`${hint} If the proxy intercepts TLS, ${ways}.`, route)
}
