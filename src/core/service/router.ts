import type { IncomingMessage } from 'node:http'
import type { Registry } from 'prom-client'
import { SECOND } from '../../lib/duration.js'
import { bearerOf, jsonReply, Refusal, type Reply, type Route, readJson, refusalReply } from './http.js'
import { type Limits, type RateLimit, sourceRateLimit } from './limits.js'
import { errorFields, type Log } from './log.js'

export type Access = 'allowed' | 'unauthenticated' | 'forbidden'
export type Authorize = (bearer: string | undefined, path: string) => Promise<Access>

export interface Endpoints {
  /** By path. A route logs the refusals that it throws. */
  routes: Record<string, Route>
  /** Why the service is not ready, or undefined. Anyone may read this. */
  ready(): string | undefined | Promise<string | undefined>
  metrics: Registry
  /** Lines in Prometheus's text format, which follow those of `metrics`. */
  moreMetrics?: (() => Promise<string>) | undefined
  config(): object
  /** For /metrics and /configz. */
  authorize: Authorize
  log: Log
}

const BUILT_IN_PATHS = ['/healthz', '/readyz', '/metrics', '/configz']
const SECRET_FIELD = /(secret|secretId|token|password|passphrase|privateKey|keyPem)$/i
const INTERNAL_ERROR = new Refusal(500, 'internal', 'the service failed', "Try again. The service's log has the cause.")

/** Decides the answer to each request. */
export class Router {
  readonly #rate: RateLimit | undefined
  stopping = false

  constructor(
    private readonly endpoints: Endpoints,
    private readonly limits: Limits,
  ) {
    this.#rate = sourceRateLimit(limits.ratePerSource)
  }

  /** Undefined for an unknown path, so that a client's text never becomes a metric label. */
  pathOf({ url = '' }: IncomingMessage): string | undefined {
    const [path = ''] = url.split('?', 1)
    return Object.hasOwn(this.endpoints.routes, path) || BUILT_IN_PATHS.includes(path) ? path : undefined
  }

  /** Never throws. */
  async answer(request: IncomingMessage, path: string | undefined, source: string): Promise<Reply> {
    const { routes, log } = this.endpoints
    let routed = false
    try {
      const route = path === undefined ? undefined : routes[path]
      this.#admit(request, path, route ? 'POST' : 'GET', source)
      if (!route) return await this.#builtIn(request, path)
      const body = await readJson(request, this.limits.bodyBytes)
      routed = true
      return jsonReply(await route({ body, source }))
    } catch (error) {
      if (!(error instanceof Refusal)) log('error', 'request-failed', { path, source, ...errorFields(error) })
      else if (!routed) log('warn', 'request-refused', { path, source, status: error.status, code: error.code })
      const reply = refusalReply(error instanceof Refusal ? error : INTERNAL_ERROR)
      if (reply.status === 405) reply.headers = { allow: BUILT_IN_PATHS.includes(path ?? '') ? 'GET, HEAD' : 'POST' }
      return reply
    }
  }

  #admit({ method }: IncomingMessage, path: string | undefined, wanted: string, source: string): void {
    if (path !== '/healthz' && path !== '/readyz') {
      const wait = this.#rate?.take(source) ?? 0
      if (wait > 0) {
        const hint = "Wait and try again. If many nodes share this address, raise the service's --rate-limit."
        throw new Refusal(429, 'rate-limited', `too many requests come from ${source}`, hint, wait)
      }
      if (this.stopping) throw new Refusal(503, 'stopping', 'the service is stopping', 'Try again.', 5 * SECOND)
    }
    if (path === undefined) throw new Refusal(404, 'not-found', 'there is no such path', "Check the service's URL.")
    if ((method === 'HEAD' ? 'GET' : method) !== wanted) {
      throw new Refusal(405, 'bad-method', `${path} takes ${wanted}`, `Send a ${wanted}.`)
    }
  }

  async #builtIn(request: IncomingMessage, path = ''): Promise<Reply> {
    const { ready, authorize, metrics, moreMetrics, config } = this.endpoints
    if (path === '/healthz') return jsonReply({ status: 'ok' })
    if (path === '/readyz') {
      const problem = this.stopping ? 'it is stopping' : await ready()
      if (problem === undefined) return jsonReply({ status: 'ok' })
      return refusalReply(new Refusal(503, 'not-ready', `the service is not ready: ${problem}`, 'See its log.'))
    }
    const access = await authorize(bearerOf(request), path)
    if (access === 'unauthenticated') {
      throw new Refusal(401, access, `${path} needs a valid token`, 'Send the header "Authorization: Bearer TOKEN".')
    }
    if (access !== 'allowed') {
      throw new Refusal(403, access, `this caller may not read ${path}`, "Ask the service's operator for access.")
    }
    if (path === '/configz') return { status: 200, body: `${JSON.stringify(config(), redacted, 2)}\n` }
    const body = (await metrics.metrics()) + ((await moreMetrics?.()) ?? '')
    return { status: 200, body, headers: { 'content-type': metrics.contentType } }
  }
}

/** A safety net: `config` should never hold a secret. */
function redacted(field: string, value: unknown): unknown {
  if (typeof value !== 'string') return value
  return SECRET_FIELD.test(field) ? '[redacted]' : value.replace(/(?<=:\/\/)[^/\s]*@/g, '[redacted]@')
}
