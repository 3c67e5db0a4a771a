import type { IncomingHttpHeaders } from 'node:http'
import type { Socket } from 'node:net'
import { dial } from './dial.js'
import { type ProxyServer, portOf } from './proxy.js'
import { failureOfStatus } from './proxy-failures.js'
import { sparingTheAccount } from './proxy-login.js'
import type { Route } from './route.js'
import { basicLogin, dialProxy, dialThrough, speaksHttp } from './tunnel.js'

interface Answer {
  status: number
  headers: IncomingHttpHeaders
}

/** What a route changes about HTTP with one server. */
export interface HttpConnector {
  open(timeoutMs: number): Promise<Socket>
  /** Goes before each request's path. */
  prefix: string
  headers: Record<string, string>
  /** Throws if the answer is a proxy's and not the server's. */
  exchange<T extends Answer>(send: () => Promise<T>): Promise<T>
}

/** Ends before the request's own limit, so that a silent proxy is named as the cause and the server is not. */
const sooner = (timeoutMs: number): number => Math.floor(timeoutMs * 0.9)

export function wayTo(server: URL, host: string, route: Route): HttpConnector {
  const port = portOf(server)
  const untouched: Omit<HttpConnector, 'open'> = { prefix: '', headers: {}, exchange: (send) => send() }
  if (route === 'direct') return { ...untouched, open: (timeoutMs) => dial(host, port, timeoutMs) }
  const { proxy } = route
  if (server.protocol === 'http:' && speaksHttp(proxy)) return forwarded(server, proxy)
  return {
    ...untouched,
    open: (timeoutMs) => sparingTheAccount(proxy, () => dialThrough(proxy, host, port, sooner(timeoutMs))),
  }
}

/** Plain HTTP is handed to the proxy, as in Go: many allow no CONNECT to port 80. */
function forwarded(server: URL, proxy: ProxyServer): HttpConnector {
  const login = basicLogin(proxy)
  return {
    open: (timeoutMs) => dialProxy(proxy, sooner(timeoutMs)),
    prefix: server.origin,
    headers: login ? { 'proxy-authorization': login } : {},
    exchange: (send) =>
      sparingTheAccount(proxy, async () => {
        const answer = await send()
        if (isProxys(answer)) throw failureOfStatus(proxy, `${server.hostname}:${portOf(server)}`, answer.status)
        return answer
      }),
  }
}

/** Only 407 is the proxy's for certain: tinyproxy says 401. But a proxy's errors are web pages, and an API's are not. */
function isProxys({ status, headers }: Answer): boolean {
  const isPage = headers['content-type']?.startsWith('text/html') === true
  return status === 407 || (isPage && (status === 401 || status === 403 || status >= 500))
}
