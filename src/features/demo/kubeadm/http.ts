import { createServer as createHttpServer, type IncomingMessage, type ServerResponse } from 'node:http'
import { createServer, type Server, type ServerOptions } from 'node:https'
import { text } from 'node:stream/consumers'
import { TLSSocket } from 'node:tls'
import { clientOf, type Pair } from '../kubelet.js'
import { Listener } from '../listener.js'
import { sameNamedCas } from './certificates.js'

export interface Request {
  method: string
  path: string
  query: URLSearchParams
  headers: IncomingMessage['headers']
  body: string
  /** The client's certificate, not yet verified. */
  client: string | undefined
}

export type Reply = [status: number, body: string | object]
type Handler = (request: Request) => Reply

interface TlsOptions extends Pick<ServerOptions, 'SNICallback'> {
  /** Asked at each connection. */
  pair(): Pair | undefined
  /** The CAs that a handshake names as acceptable for clients. */
  clientCas?(): string | undefined
  /** Whether a client with this certificate may connect at all. */
  admits?(client: string | undefined): boolean
}

/** An HTTPS port, or without `tls` an HTTP port. */
export function httpListener(handle: Handler, tls?: TlsOptions): Listener {
  const respond = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const { method = '', url = '', headers, socket } = request
    const client = socket instanceof TLSSocket ? clientOf(socket) : undefined
    const { pathname: path, searchParams: query } = new URL(url, 'https://localhost')
    const [status, body] = handle({ method, path, query, headers, client, body: await text(request) })
    response.statusCode = status
    response.end(typeof body === 'string' ? body : JSON.stringify(body))
  }
  const serve = (request: IncomingMessage, response: ServerResponse) =>
    void respond(request, response).catch(() => response.destroy())
  if (!tls) {
    const server = createHttpServer(serve)
    return new Listener((socket) => server.emit('connection', socket))
  }
  let current: { files: string; server: Server } | undefined
  return new Listener((socket) => {
    const pair = tls.pair()
    if (!pair) return void socket.destroy()
    const ca = tls.clientCas?.()
    const files = pair.cert + ca
    if (files !== current?.files)
      current = { files, server: tlsServer({ ...pair, ca: sameNamedCas(ca, pair) }, tls).on('request', serve) }
    current.server.emit('connection', socket)
  })
}

function tlsServer(files: ServerOptions, { SNICallback, admits }: TlsOptions): Server {
  const server = createServer({ ...files, SNICallback, requestCert: true, rejectUnauthorized: false })
  return server.on('secureConnection', (socket) => admits?.(clientOf(socket)) === false && socket.destroy())
}

/** An error, as the API server sends it. */
export const failure = (code: number, message: string): Reply => [code, { kind: 'Status', code, message }]
