import { once } from 'node:events'
import type { IncomingMessage, ServerResponse } from 'node:http'
import { createServer, type Server } from 'node:https'
import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { Connections, sourceOf } from './connections.js'
import { send } from './exchange.js'
import { IdleWatch } from './idle-watch.js'
import { LIMITS, type Limits } from './limits.js'
import { errorFields } from './log.js'
import { type Endpoints, Router } from './router.js'
import { serviceMetrics } from './service-metrics.js'
import { type KeyPair, ShownCertificate, tlsOptions } from './shown-certificate.js'

export interface Listen {
  host: string
  /** Zero takes a free one. */
  port: number
}

export interface ServiceOptions extends Endpoints {
  listen: Listen
  /** Asked several times a second and after each route, so it must be cheap while nothing changes. */
  certificate(): Promise<KeyPair>
  limits?: Partial<Limits>
}

export interface Service {
  url: string
  port: number
  /** Takes no more requests, and resolves once those in flight are answered or `stopMs` has passed. */
  close(): Promise<void>
}

const CERTIFICATE_POLL_MS = 250

export const urlOf = ({ host, port }: Listen): string => `https://${host.includes(':') ? `[${host}]` : host}:${port}`

/** An HTTPS server for JSON routes, with health, metrics and limits. It knows nothing of what the routes do. */
export async function startService(options: ServiceOptions): Promise<Service> {
  const { log, certificate } = options
  const limits = { ...LIMITS, ...options.limits }
  const first = await certificate()
  const server = limitedServer(first, limits)
  const shown = new ShownCertificate(first, certificate, (tls) => server.setSecureContext(tls), log)
  const ready = () => (shown.leaf.notAfter < new Date() ? 'its certificate has expired' : options.ready())
  const config = () => ({ ...options.config(), limits })
  const router = new Router({ ...options, ready, config }, limits)
  const connections = new Connections(server, limits, (reason, source) => {
    metrics.dropped()
    log('warn', 'connection-dropped', { source, reason })
  })
  const metrics = serviceMetrics(options.metrics, {
    connections: () => connections.size,
    certificateEnd: () => shown.leaf.notAfter,
  })

  let inFlight = 0
  async function handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    inFlight++
    const [began, path] = [performance.now(), router.pathOf(request)]
    const reply = await router.answer(request, path, sourceOf(request.socket))
    // The answer may hold a new bundle, by which its reader will judge the very next handshake.
    if (request.method === 'POST' && reply.status === 200) await shown.refresh()
    send(response, reply, router.stopping || !request.complete)
    metrics.answered(path ?? 'other', reply.status, (performance.now() - began) / SECOND)
    inFlight--
  }
  const idle = new IdleWatch(limits.idleMs + limits.headersMs)
  server.prependListener('secureConnection', (socket) => idle.add(socket))
  server.on('request', (request, response) => idle.during(request.socket, () => handle(request, response)))

  const port = await listen(server, options.listen)
  server.on('error', (error) => log('error', 'accept-failed', errorFields(error)))
  const poll = setInterval(() => shown.refresh(), CERTIFICATE_POLL_MS)

  async function close(): Promise<void> {
    router.stopping = true
    clearInterval(poll)
    server.close()
    await until(() => inFlight === 0, limits.stopMs)
    if (inFlight > 0) log('warn', 'requests-abandoned', { count: inFlight })
    // The last answers are still on their way out.
    await until(() => connections.size === 0, SECOND)
    connections.destroyAll()
  }
  return { url: urlOf({ ...options.listen, port }), port, close }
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
  // Node would go on answering 503 for ever, unseen by the rate limit.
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

async function until(isDone: () => boolean, patienceMs: number): Promise<void> {
  const deadline = performance.now() + patienceMs
  while (!isDone() && performance.now() < deadline) await sleep(10)
}
