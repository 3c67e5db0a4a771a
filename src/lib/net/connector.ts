import type { Socket } from 'node:net'
import { createSecureContext } from 'node:tls'
import { dial, hostOf } from './dial.js'
import { peerChain, startTls } from './handshake.js'
import { type ProxyServer, portOf } from './proxy.js'
import { basicAuthorization, isHttpProxy, ProxyClient } from './proxy-client.js'
import { failureOfStatus } from './proxy-failures.js'
import { withLoginBackoff } from './proxy-login.js'
import type { Route } from './route.js'
import { systemRoots } from './system-roots.js'

const TCP_KEEPALIVE_MS = 1000

export interface TlsOptions {
  /** PEM. Without it, the system's roots are trusted. */
  ca?: string | undefined
  cert?: string | undefined
  key?: string | undefined
  /** The name that the server's certificate must hold, if that is not the URL's host. */
  servername?: string | undefined
  insecure?: boolean | undefined
  /** Replaces OpenSSL's check of the server's chain (DER, leaf first). It throws to refuse, before anything is sent. */
  verify?: ((chain: Buffer[]) => void) | undefined
}

interface ResponseHead {
  status: number
  headers: Record<string, string | undefined>
}

/** How requests reach one server: directly, through a tunnel, or forwarded by a proxy. */
export interface HttpConnector {
  open(timeoutMs: number): Promise<Socket>
  pathPrefix: string
  headers: Record<string, string>
  /** Runs a request. Throws if the response comes from the proxy and not from the server. */
  send<T extends ResponseHead>(request: () => Promise<T>): Promise<T>
}

/** The proxy's time limit ends before the request's, so that the error names a silent proxy and not the server. */
const proxyTimeout = (timeoutMs: number): number => Math.floor(timeoutMs * 0.9)

export function httpConnector(server: URL, route: Route, tls: TlsOptions = {}): HttpConnector {
  const proxy = route === 'direct' ? undefined : route.proxy
  if (proxy && server.protocol === 'http:' && isHttpProxy(proxy)) return forwardingConnector(server, proxy)
  const [host, port] = [hostOf(server), portOf(server)]
  const proxyClient = proxy && new ProxyClient(proxy)
  const secure = server.protocol === 'https:' ? tlsStarter(host, tls) : undefined
  return {
    async open(timeoutMs) {
      const socket = await (proxyClient?.tunnel(host, port, proxyTimeout(timeoutMs)) ?? dial(host, port, timeoutMs))
      // TCP keepalives find a dead connection while it is idle, and keep a firewall from forgetting a live one.
      socket.setKeepAlive(true, TCP_KEEPALIVE_MS)
      return secure?.(socket, timeoutMs) ?? socket
    },
    pathPrefix: '',
    headers: {},
    send: (request) => request(),
  }
}

/** As in Go, the proxy forwards plain HTTP, because many allow no CONNECT to port 80. */
function forwardingConnector(server: URL, proxy: ProxyServer): HttpConnector {
  const proxyClient = new ProxyClient(proxy)
  return {
    open: (timeoutMs) => proxyClient.dial(proxyTimeout(timeoutMs)),
    pathPrefix: server.origin,
    headers: basicAuthorization(proxy),
    send: (request) =>
      withLoginBackoff(proxy, async () => {
        const response = await request()
        if (!isFromProxy(response)) return response
        throw failureOfStatus(proxy, `${server.hostname}:${portOf(server)}`, response.status)
      }),
  }
}

/** Only 407 is certain; tinyproxy sends 401. But a proxy's errors are web pages, and an API's are not. */
function isFromProxy({ status, headers }: ResponseHead): boolean {
  const isPage = headers['content-type']?.startsWith('text/html') === true
  return status === 407 || (isPage && (status === 401 || status === 403 || status >= 500))
}

function tlsStarter(host: string, tls: TlsOptions): (socket: Socket, timeoutMs: number) => Promise<Socket> {
  const { cert, key, servername = host, insecure, verify } = tls
  const opensslVerifies = !insecure && !verify
  const ca = opensslVerifies ? (tls.ca ?? systemRoots()) : []
  // As in Go's clients, a trusted CA need not be a root.
  const secureContext = createSecureContext({ ca, cert, key, allowPartialTrustChain: true })
  return async (socket, timeoutMs) => {
    const secured = startTls(socket, servername, secureContext, opensslVerifies)
    try {
      verify?.(await peerChain(secured, timeoutMs))
      return secured
    } catch (error) {
      secured.destroy()
      throw error
    }
  }
}
