import { once } from 'node:events'
import * as http from 'node:http'
import * as https from 'node:https'
import { isIP, type Socket } from 'node:net'
import type { Duplex } from 'node:stream'
import { connect, createSecureContext, type TLSSocket } from 'node:tls'
import { gunzipSync } from 'node:zlib'
import { codeOf } from '../errors.js'
import { type HttpConnector, wayTo } from './connector.js'
import { withTimeout } from './dial.js'
import { sentChain } from './handshake.js'
import { linesOf } from './lines.js'
import type { Route } from './route.js'
import { systemRoots } from './system-roots.js'

export interface TlsOptions {
  /** PEM. Without it, the system's roots are trusted. */
  ca?: string | undefined
  cert?: string | undefined
  key?: string | undefined
  /** The name that the server's certificate must hold, where that is not the URL's host. */
  servername?: string | undefined
  insecure?: boolean | undefined
  /** Judges the server's chain (DER, leaf first) in OpenSSL's stead, and throws to refuse it. Nothing is sent before. */
  verify?: ((chain: Buffer[]) => void) | undefined
}

export interface HttpOptions {
  /** Has no default, and the environment is not read here: nothing is proxied by accident. */
  route: Route
  /** For a whole exchange, from dialling to the last byte. */
  timeoutMs: number
  /** The largest body, packed or unpacked. Default 64 MiB. */
  maxBytes?: number
  tls?: TlsOptions
}

export interface HttpRequest {
  method?: string
  /** Follows the base URL's own path. */
  path: string
  headers?: Record<string, string | string[]>
  /** Sent as JSON. */
  json?: unknown
  timeoutMs?: number | undefined
  signal?: AbortSignal | undefined
  /** A 200 comes as `lines`. The time limit then ends with the headers, and only `signal` bounds the rest. */
  stream?: boolean
}

export interface HttpResponse {
  status: number
  headers: http.IncomingHttpHeaders
  body: Buffer
  /** Leaving the loop over them hangs up. */
  lines?: AsyncIterable<Buffer>
}

/** Undefined for a body that is not JSON. The parser's own error would quote the body, which may hold a secret. */
export function jsonOf({ body }: Pick<HttpResponse, 'body'>): unknown {
  try {
    return JSON.parse(body.toString())
  } catch {
    return undefined
  }
}

export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, '')
}

/** Talks to one server, over connections that it keeps open. A redirect is returned, never followed. */
export class HttpClient {
  readonly #agent: http.Agent
  readonly #secure: boolean
  readonly #way: HttpConnector

  /** Throws if the TLS certificate or key cannot be used. */
  constructor(
    private readonly base: URL,
    private readonly options: HttpOptions,
  ) {
    this.#secure = base.protocol === 'https:'
    const wrap: Wrapper = this.#secure ? tlsWrapper(hostOf(base), options) : (socket) => socket
    const way = wayTo(base, hostOf(base), options.route)
    this.#way = way
    this.#agent = Object.assign(new (this.#secure ? https : http).Agent({ keepAlive: true }), {
      createConnection({ timeout }: http.RequestOptions, done: (error: unknown, stream?: Duplex) => void): void {
        way
          .open(timeout ?? options.timeoutMs)
          .then(wrap)
          .then((stream) => done(null, stream), done)
      },
    })
  }

  /**
   * Any status of the server's is an answer. A failure keeps the system's or TLS's `code`; a body past the limit is
   * EMSGSIZE; a proxy's own failure is a ProxyError.
   */
  request(asked: HttpRequest): Promise<HttpResponse> {
    return this.#way.exchange(() => this.#send(asked))
  }

  close(): void {
    this.#agent.destroy()
  }

  async #send(asked: HttpRequest): Promise<HttpResponse> {
    const { method = 'GET', path, headers, json, signal, timeoutMs, stream = false } = asked
    const timeout = Math.min(timeoutMs ?? this.options.timeoutMs, 2 ** 31 - 1)
    const body = json === undefined ? undefined : Buffer.from(JSON.stringify(json))
    const described = body && { 'content-type': 'application/json', 'content-length': body.length }
    for (;;) {
      const request = (this.#secure ? https : http).request({
        agent: this.#agent,
        host: hostOf(this.base),
        port: this.base.port,
        method,
        path: this.#way.prefix + this.base.pathname.replace(/\/+$/, '') + path,
        headers: {
          accept: 'application/json',
          'accept-encoding': stream ? 'identity' : 'gzip',
          ...described,
          ...this.#way.headers,
          ...headers,
        },
        signal,
        timeout,
      })
      try {
        return await withTimeout(this.#answer(request.end(body), stream), timeout)
      } catch (error) {
        request.destroy()
        if (codeOf(error) === 'ETIMEDOUT') this.#dropIdle()
        // The server may have closed an idle connection just as it was taken. Only a read is safe to send twice.
        if (method !== 'GET' || !request.reusedSocket || codeOf(error) !== 'ECONNRESET') throw error
      }
    }
  }

  /** What silenced one connection has likely silenced the others, and each would cost a whole time limit to find out. */
  #dropIdle(): void {
    for (const socket of Object.values(this.#agent.freeSockets).flat()) socket?.destroy()
  }

  async #answer(request: http.ClientRequest, stream: boolean): Promise<HttpResponse> {
    const { maxBytes = 64 * 1024 * 1024 } = this.options
    const tooLarge = () => Object.assign(new Error(`the answer is larger than ${maxBytes} bytes`), { code: 'EMSGSIZE' })
    // Once the answer has begun, its own stream reports the same failure.
    request.on('error', () => undefined)
    const [response] = (await once(request, 'response')) as [http.IncomingMessage]
    const { statusCode: status = 0, headers } = response
    if (stream && status === 200) return { status, headers, body: Buffer.alloc(0), lines: linesOf(response) }
    const chunks: Buffer[] = []
    let size = 0
    for await (const chunk of response) {
      size += chunk.length
      if (size > maxBytes) throw tooLarge()
      chunks.push(chunk)
    }
    const body = Buffer.concat(chunks)
    if (headers['content-encoding'] !== 'gzip' || size === 0) return { status, headers, body }
    try {
      return { status, headers, body: gunzipSync(body, { maxOutputLength: maxBytes }) }
    } catch (error) {
      throw codeOf(error) === 'ERR_BUFFER_TOO_LARGE' ? tooLarge() : error
    }
  }
}

type Wrapper = (socket: Socket) => Duplex | Promise<Duplex>

function tlsWrapper(host: string, { tls = {}, timeoutMs }: HttpOptions): Wrapper {
  const { cert, key, servername, insecure, verify } = tls
  const ca = verify || insecure ? [] : (tls.ca ?? systemRoots())
  // As in Go's clients, a trusted CA need not be a root.
  const secureContext = createSecureContext({ ca, cert, key, allowPartialTrustChain: true })
  const name = servername ?? host
  const sni = isIP(name) ? {} : { servername: name }
  const open = (socket: Socket): TLSSocket =>
    connect({ socket, secureContext, host: name, ...sni, rejectUnauthorized: !insecure && !verify })
  if (!verify) return open
  return async (socket) => {
    const stream = open(socket)
    try {
      verify(await sentChain(stream, timeoutMs))
      return stream
    } catch (error) {
      stream.destroy()
      throw error
    }
  }
}
