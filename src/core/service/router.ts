import type { IncomingMessage } from 'node:http'
import type { Registry } from 'prom-client'
import { SECOND } from '../../lib/duration.js'
import { bearerOf, jsonReply, type Reply, readJson, refusalReply } from './exchange.js'
import { BURST_SECONDS, type Limits } from './limits.js'
import { errorFields, type Log } from './log.js'
import { RateLimit } from './rate-limit.js'
import { Refusal, type Route } from './route.js'

export type Verdict = 'allowed' | 'unauthenticated' | 'forbidden'
export type Authorize = (bearer: string | undefined, path: string) => Promise<Verdict>

export interface Endpoints {
  /** By path. A route logs the refusals that it throws. */
  routes: Record<string, Route>
  /** Why not, if not. Anyone may read the answer. */
  ready(): string | undefined | Promise<string | undefined>
  metrics: Registry
  config(): object
  /** For /metrics and /configz. */
  authorize: Authorize
  log: Log
}

const OWN_PATHS = ['/healthz', '/readyz', '/metrics', '/configz']
const SECRET_FIELD = /(secret|secretId|token|password|passphrase|privateKey|keyPem)$/i
const FAILED = new Refusal(500, 'internal', 'the service failed', "Try again. The service's log has the cause.")

/** Decides the answer to each request. */
export class Router {
  readonly #rate: RateLimit | undefined
  stopping = false

  constructor(
    private readonly endpoints: Endpoints,
    private readonly limits: Limits,
  ) {
    const { ratePerSource: rate } = limits
    this.#rate = rate > 0 ? new RateLimit(rate, rate * BURST_SECONDS) : undefined
  }

  /** Undefined for a path that the service lacks, so that no stranger's text becomes a label or a key. */
  pathOf({ url = '' }: IncomingMessage): string | undefined {
    const [path = ''] = url.split('?', 1)
    return Object.hasOwn(this.endpoints.routes, path) || OWN_PATHS.includes(path) ? path : undefined
  }

  /** Never throws. */
  async answer(request: IncomingMessage, path: string | undefined, source: string): Promise<Reply> {
    const { routes, log } = this.endpoints
    let routed = false
    try {
      const route = path === undefined ? undefined : routes[path]
      this.#admit(request, path, route ? 'POST' : 'GET', source)
      if (!route) return await this.#own(request, path)
      const body = await readJson(request, this.limits.bodyBytes)
      routed = true
      return jsonReply(await route({ body, source }))
    } catch (error) {
      if (!(error instanceof Refusal)) log('error', 'request-failed', { path, source, ...errorFields(error) })
      else if (!routed) log('warn', 'request-refused', { path, source, status: error.status, code: error.code })
      const reply = refusalReply(error instanceof Refusal ? error : FAILED)
      if (reply.status === 405) reply.headers = { allow: OWN_PATHS.includes(path ?? '') ? 'GET, HEAD' : 'POST' }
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

  async #own(request: IncomingMessage, path = ''): Promise<Reply> {
    const { ready, authorize, metrics, config } = this.endpoints
    if (path === '/healthz') return jsonReply({ status: 'ok' })
    if (path === '/readyz') {
      const problem = this.stopping ? 'it is stopping' : await ready()
      if (problem === undefined) return jsonReply({ status: 'ok' })
      return refusalReply(new Refusal(503, 'not-ready', `the service is not ready: ${problem}`, 'See its log.'))
    }
    const verdict = await authorize(bearerOf(request), path)
    if (verdict === 'unauthenticated') {
      throw new Refusal(401, verdict, `${path} needs a valid token`, 'Send the header "Authorization: Bearer TOKEN".')
    }
    if (verdict !== 'allowed') {
      throw new Refusal(403, verdict, `${path} is closed to this caller`, "Ask the service's operator for access.")
    }
    if (path === '/configz') return { status: 200, body: `${JSON.stringify(config(), redacted, 2)}\n` }
    return { status: 200, body: await metrics.metrics(), headers: { 'content-type': metrics.contentType } }
  }
}

/** A second line of defence: no `config` should hold a secret to begin with. */
function redacted(field: string, value: unknown): unknown {
  if (typeof value !== 'string') return value
  return SECRET_FIELD.test(field) ? '[redacted]' : value.replace(/(?<=:\/\/)[^/\s]*@/g, '[redacted]@')
}
