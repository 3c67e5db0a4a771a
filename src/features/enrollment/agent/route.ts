// The timer that renews has none of the environment in which the node enrolled, so the agent remembers its proxy.
import { proxyText, variableIn } from '../../../lib/net/proxy.js'
import { type Route, routeFromEnvironment } from '../../../lib/net/route.js'
import type { AgentState, StateFile } from './state.js'

/** The remembered proxy stands in for an HTTPS_PROXY that is not set. */
export function routeToService({ server, proxy }: Pick<AgentState, 'server' | 'proxy'>, file: StateFile): Route {
  const url = new URL(server)
  if (!proxy || variableIn(process.env, 'HTTPS_PROXY')) return routeFromEnvironment(url)
  const route = routeFromEnvironment(url, { ...process.env, HTTPS_PROXY: proxy })
  if (route === 'direct') return route
  return {
    proxy: route.proxy,
    source: file.path,
    bypassHint: "run certlet agent enroll with NO_PROXY='*'",
    passwordHint: 'Run certlet agent renew once with the right credentials in HTTPS_PROXY.',
  }
}

export function rememberedOf(route: Route): AgentState['proxy'] {
  return route === 'direct' ? undefined : proxyText(route.proxy)
}
