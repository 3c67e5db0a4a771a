import type { Socket } from 'node:net'
import { createInterface } from 'node:readline'
import type { Duplex, Readable } from 'node:stream'
import { TLSSocket } from 'node:tls'
import { gunzipSync } from 'node:zlib'
import type { Client } from 'undici'
import { codeOf } from '../errors.js'
import { dial, hostOf, withTimeout } from './dial.js'
import { systemError, withSystemCode } from './failures.js'
import { type StartTls, type TlsOptions, tlsClient } from './handshake.js'
import { portOf } from './proxy.js'
import { basicAuthorization, isHttpProxy, ProxyClient } from './proxy-client.js'
import type { Route } from './route.js'

const MAX_BODY_BYTES = 64 * 1024 * 1024
const MAX_LINE_BYTES = 16 * 1024 * 1024
const TCP_KEEPALIVE_MS = 1000

export interface HttpOptions {
  /** Required, and never read from the environment here, so that no client is proxied by accident. */
  route: Route
  /** For a whole request, from dialling to the last byte. */
  timeoutMs: number
  /** The largest body, both compressed and decompressed. */
  maxBytes?: number
  tls?: TlsOptions
  /** For HTTPS: opens the connection in place of `route`, such as through SSH. */
  tunnel?: (() => Promise<Duplex>) | undefined
}

export interface HttpRequest {
  method?: string
  /** Appended to the base URL's path. */
  path: string
  /** Names are in lower case. */
  headers?: Record<string, string | string[]>
  json?: unknown
  timeoutMs?: number | undefined
  signal?: AbortSignal | undefined
  /** Returns the body of a 200 as `lines`. The time limit then ends with the headers; `signal` ends the rest. */
  stream?: boolean
}

export interface HttpResponse {
  status: number
  /** The first value of each. */
  headers: Record<string, string | undefined>
  body: Buffer
  /** Leaving the loop over them closes the connection. */
  lines?: AsyncIterable<string>
  /** The server's own certificate (DER) in the latest handshake. */
  serverCertificate?: Buffer | undefined
}

/** A client for one server. It keeps connections open, and never follows a redirect. */
export class HttpClient {
  #serverCertificate: Buffer | undefined
  readonly #tunnelling: ProxyClient | undefined
  /** As in Go, a proxy forwards plain HTTP, because many allow no CONNECT to port 80. */
  readonly #forwarding: ProxyClient | undefined
  readonly #startTls: StartTls | undefined
  // undici's Pool would open a second connection for a request that follows another at once.
  readonly #connections = new Set<Client>()

  /** Throws if the TLS certificate or key cannot be used. */
  constructor(
    private readonly base: URL,
    private readonly options: HttpOptions,
  ) {
    const { route, tls } = options
    if (base.protocol === 'https:') this.#startTls = tlsClient(hostOf(base), tls)
    if (route === 'direct') return
    if (base.protocol === 'http:' && isHttpProxy(route.proxy)) this.#forwarding = new ProxyClient(route.proxy)
    else this.#tunnelling = new ProxyClient(route.proxy)
  }

  /**
   * Resolves for any status that the server sends. A failure has the system's or TLS's `code`, or EMSGSIZE for a body
   * that is too large. A proxy's own failure is a ProxyError.
   */
  request(request: HttpRequest): Promise<HttpResponse> {
    return this.#forwarding?.forward(this.base, () => this.#send(request)) ?? this.#send(request)
  }

  /** Ends all connections. A later request opens a new one. */
  close(): void {
    for (const connection of this.#connections) this.#discard(connection)
  }

  async #send(request: HttpRequest): Promise<HttpResponse> {
    const { createClient } = await import('./undici.js')
    const { method = 'GET', timeoutMs = this.options.timeoutMs, signal } = request
    for (;;) {
      signal?.throwIfAborted()
      const [reused] = this.#idleConnections()
      const connection = reused ?? createClient(this.base.origin, () => this.#dial(timeoutMs))
      this.#connections.add(connection)
      try {
        return await withTimeout(this.#exchange(connection, request), timeoutMs)
      } catch (cause) {
        const error = withSystemCode(cause)
        this.#discard(connection)
        // The idle connections are probably dead too, and each would take a whole time limit to show it.
        if (codeOf(error) === 'ETIMEDOUT') for (const idle of this.#idleConnections()) this.#discard(idle)
        // The server may have closed an idle connection just as it was reused. Only a read is safe to repeat.
        if (method !== 'GET' || !reused || codeOf(error) !== 'ECONNRESET') throw error
      }
    }
  }

  async #dial(timeoutMs: number): Promise<Socket> {
    if (this.options.tunnel && this.#startTls) return this.#startTls(await this.options.tunnel(), timeoutMs)
    // The proxy's time limit ends before the request's, so that the error names a silent proxy and not the server.
    const proxyMs = Math.floor(timeoutMs * 0.9)
    if (this.#forwarding) return this.#forwarding.dial(proxyMs)
    const [host, port] = [hostOf(this.base), portOf(this.base)]
    const socket = await (this.#tunnelling?.tunnel(host, port, proxyMs) ?? dial(host, port, timeoutMs))
    // TCP keepalives find a dead connection while it is idle, and keep a firewall from forgetting a live one.
    socket.setKeepAlive(true, TCP_KEEPALIVE_MS)
    const stream = (await this.#startTls?.(socket, timeoutMs)) ?? socket
    if (stream instanceof TLSSocket)
      stream.once('secureConnect', () => {
        this.#serverCertificate = stream.getPeerCertificate().raw
      })
    return stream
  }

  async #exchange(connection: Client, request: HttpRequest): Promise<HttpResponse> {
    const { method = 'GET', path, json, signal, stream } = request
    const response = await connection.request({
      method,
      path: (this.#forwarding ? this.base.origin : '') + this.base.pathname.replace(/\/+$/, '') + path,
      headers: {
        accept: 'application/json',
        'accept-encoding': stream ? 'identity' : 'gzip',
        ...(json !== undefined && { 'content-type': 'application/json' }),
        ...(this.#forwarding && basicAuthorization(this.#forwarding.proxy)),
        ...request.headers,
      },
      body: JSON.stringify(json),
      signal,
      // Without this, undici closes the connection after a DELETE with a body.
      reset: false,
    })
    const status = response.statusCode
    const headers: HttpResponse['headers'] = {}
    for (const [name, values] of Object.entries(response.headers)) headers[name] = [values].flat()[0]
    if (stream && status === 200) return { status, headers, body: Buffer.alloc(0), lines: linesOf(response.body) }
    const { maxBytes = MAX_BODY_BYTES } = this.options
    const body = await readBody(response.body, headers['content-encoding'], maxBytes)
    return { status, headers, body, serverCertificate: this.#serverCertificate }
  }

  /** Also forgets the connections that have closed. */
  #idleConnections(): Client[] {
    const idle = [...this.#connections].filter(({ stats }) => stats.size === 0)
    for (const connection of idle) if (!connection.stats.connected) this.#discard(connection)
    return idle.filter((connection) => this.#connections.has(connection))
  }

  #discard(connection: Client): void {
    this.#connections.delete(connection)
    void connection.destroy()
  }
}

async function readBody(body: Readable, encoding: string | undefined, maxBytes: number): Promise<Buffer> {
  const tooLarge = () => systemError('EMSGSIZE', `the answer is larger than ${maxBytes} bytes`)
  const chunks: Buffer[] = []
  let size = 0
  for await (const chunk of body) {
    size += chunk.length
    if (size > maxBytes) throw tooLarge()
    chunks.push(chunk)
  }
  if (encoding !== 'gzip' || size === 0) return Buffer.concat(chunks)
  try {
    return gunzipSync(Buffer.concat(chunks), { maxOutputLength: maxBytes })
  } catch (error) {
    throw codeOf(error) === 'ERR_BUFFER_TOO_LARGE' ? tooLarge() : error
  }
}

/** Skips empty lines. */
async function* linesOf(body: Readable): AsyncGenerator<string> {
  try {
    if (body.errored) throw body.errored
    // readline has no limit of its own on a line's length.
    let size = 0
    body.on('data', (chunk: Buffer) => {
      size = chunk.includes('\n') ? chunk.length : size + chunk.length
      if (size > MAX_LINE_BYTES) body.destroy(systemError('EMSGSIZE', `a line is longer than ${MAX_LINE_BYTES} bytes`))
    })
    const lines = createInterface({ input: body }).on('error', () => undefined)
    for await (const line of lines) if (line) yield line
  } catch (error) {
    throw withSystemCode(error)
  } finally {
    body.destroy()
  }
}
