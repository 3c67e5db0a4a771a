import { once } from 'node:events'
import type { IncomingMessage, ServerResponse } from 'node:http'
import { createServer, type Server } from 'node:https'
import { SECOND } from '../../lib/duration.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { pollUntil } from '../../lib/poll.js'
import { type KeyPair, tlsOptions } from './certificate.js'
import { IdleTimeout, limitConnections, sourceOf } from './connections.js'
import { send } from './http.js'
import { LIMITS, type Limits } from './limits.js'
import { errorFields } from './log.js'
import { Metrics } from './metrics.js'
import { type Endpoints, Router } from './router.js'

export interface Listen {
  host: string
  /** Zero picks a free port. */
  port: number
}

interface ServerOptions extends Endpoints {
  listen: Listen
  /** Called several times a second and after each route, so it must be cheap while nothing changes. */
  certificate(): Promise<KeyPair>
  limits?: Partial<Limits>
}

const CERTIFICATE_POLL_MS = 250

export const urlOf = ({ host, port }: Listen): string => `https://${host.includes(':') ? `[${host}]` : host}:${port}`

/** An HTTPS server for JSON routes, with health, metrics and limits. It knows nothing of what the routes do. */
export async function startServer(options: ServerOptions) {
  const { log, certificate } = options
  const limits = { ...LIMITS, ...options.limits }
  let pair = await certificate()
  const server = limitedServer(pair, limits)
  const ready = () => (pair.leaf.notAfter < new Date() ? 'its certificate has expired' : options.ready())
  const config = () => ({ ...options.config(), limits })
  const router = new Router({ ...options, ready, config }, limits)
  const metrics = new Metrics(options.metrics, 'service')
  const requests = metrics.counter('requests_total', 'Answered requests.', 'path', 'status')
  const durations = metrics.histogram('request_duration_seconds', 'Time to answer.', 'path')
  const drops = metrics.counter('dropped_connections_total', 'Connections past a limit, or with a failed handshake.')
  const connections = limitConnections(server, limits, (reason, source) => {
    drops.inc()
    log('warn', 'connection-dropped', { source, reason })
  })
  metrics.gauge('connections', 'Open connections.', () => connections.size)
  const expiry = () => pair.leaf.notAfter.getTime() / SECOND
  metrics.gauge('certificate_expiry_timestamp_seconds', "When the service's own certificate expires.", expiry)

  let lastFailure: string | undefined
  /** While the certificate's source fails, the server keeps the last good one. */
  async function refreshCertificate(): Promise<void> {
    try {
      const next = await certificate()
      if (next.cert !== pair.cert) {
        server.setSecureContext(tlsOptions(next))
        pair = next
        const { serial, issuer, notAfter } = next.leaf
        log('info', 'certificate-changed', { serial, issuer, notAfter })
      }
      lastFailure = undefined
    } catch (error) {
      if (messageOf(error) !== lastFailure) log('error', 'certificate-kept', errorFields(error))
      lastFailure = messageOf(error)
    }
  }

  let inFlight = 0
  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    inFlight++
    const began = performance.now()
    const path = router.pathOf(request)
    const reply = await router.answer(request, path, sourceOf(request.socket))
    // The response may hold a new CA bundle, and the client will verify its next handshake against that.
    if (request.method === 'POST' && reply.status === 200) await refreshCertificate()
    send(response, reply, router.stopping || !request.complete)
    requests.inc({ path: path ?? 'other', status: reply.status })
    durations.observe({ path: path ?? 'other' }, (performance.now() - began) / SECOND)
    inFlight--
  }
  const idle = new IdleTimeout(limits.idleMs + limits.headersMs)
  server.prependListener('secureConnection', (socket) => idle.add(socket))
  server.on('request', (request, response) => idle.pauseDuring(request.socket, () => handle(request, response)))

  const port = await listen(server, options.listen)
  server.on('error', (error) => log('error', 'accept-failed', errorFields(error)))
  const poll = setInterval(refreshCertificate, CERTIFICATE_POLL_MS)

  /** Takes no more requests, and resolves once those in flight are answered or `stopMs` has passed. */
  async function close(): Promise<void> {
    router.stopping = true
    clearInterval(poll)
    server.close()
    await waitUntil(() => inFlight === 0, limits.stopMs)
    if (inFlight > 0) log('warn', 'requests-abandoned', { count: inFlight })
    // Give the last responses time to reach their clients.
    await waitUntil(() => connections.size === 0, SECOND)
    for (const socket of connections) socket.destroy()
  }
  return { port, close }
}

function limitedServer(pair: KeyPair, limits: Limits): Server {
  const server = createServer({
    ...tlsOptions(pair),
    maxHeaderSize: limits.headerBytes,
    handshakeTimeout: limits.handshakeMs,
    headersTimeout: limits.headersMs,
    requestTimeout: limits.requestMs,
    keepAliveTimeout: limits.idleMs,
    connectionsCheckingInterval: Math.ceil(limits.headersMs / 10),
  })
  server.maxRequestsPerSocket = limits.requestsPerConnection
  // Past that limit Node answers 503 for ever, and those requests would bypass the rate limit.
  server.on('dropRequest', (_request, socket) => socket.destroy())
  return server
}

const LISTEN_HINTS: Record<string, string> = {
  EADDRINUSE: 'Stop what listens there, or give --listen another port.',
  EACCES: 'Give --listen a port above 1023.',
}

async function listen(server: Server, wanted: Listen): Promise<number> {
  try {
    await once(server.listen({ ...wanted, backlog: 1024 }), 'listening')
  } catch (cause) {
    const hint = LISTEN_HINTS[codeOf(cause) ?? ''] ?? 'Give --listen an address of this machine, or 0.0.0.0 with --san.'
    throw new InputError('cannot-listen', `cannot listen on ${urlOf(wanted)}: ${messageOf(cause)}`, hint, { cause })
  }
  const address = server.address()
  return typeof address === 'object' && address ? address.port : wanted.port
}

const waitUntil = (isDone: () => boolean, timeoutMs: number) =>
  pollUntil(async () => isDone(), Boolean, { timeoutMs, intervalMs: 10 })
