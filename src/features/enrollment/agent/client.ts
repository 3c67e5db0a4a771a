import * as z from 'zod/mini'
import type { Progress } from '../../../core/rollout/result.js'
import { Refusal } from '../../../core/service/http.js'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError, codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { hostOf } from '../../../lib/net/dial.js'
import { HttpClient, type HttpResponse } from '../../../lib/net/http.js'
import { failureOnRoute, ProxyError } from '../../../lib/net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../../../lib/net/route.js'
import { parseJson } from '../../../lib/parse-json.js'
import { jittered, pause } from '../../../lib/poll.js'
import { printable, shorten } from '../../../lib/text.js'
import { certificateFromDer } from '../../../lib/x509/certificate.js'
import { challengeAnswer, type Evidence, ROUTES, type SignedRoute, statement } from '../protocol.js'
import { badAnswer } from './answers.js'
import { serviceProblem, type Trust } from './trust.js'

const MAX_ANSWER_BYTES = 256 * 1024
const FIRST_PAUSE_MS = 250
const MAX_PAUSE_MS = 30 * SECOND
const TRANSIENT_STATUSES = [408, 429, 502, 503, 504]

const refusal = z.object({
  error: z.object({ code: z.string().check(z.regex(/^[a-z0-9-]{1,64}$/)), message: z.string(), hint: z.string() }),
})

/** The service refused a request, or could not be reached (status 0). */
export class ServiceError extends Refusal {
  get isTransient(): boolean {
    // A service that restarts forgets its challenges.
    return this.status === 0 || TRANSIENT_STATUSES.includes(this.status) || this.code === 'bad-challenge'
  }
}

export interface ClientOptions {
  /** For one request. */
  timeoutMs: number
  /** How long to retry a service that is down or busy. */
  waitMs: number
  progress: Progress
}

export function parseServer(text: string): string {
  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined
  if (url?.protocol === 'https:' && !url.username && !url.password && !url.search && !url.hash) {
    return url.href.replace(/\/+$/, '')
  }
  // The URL is not quoted, since it may hold a password.
  throw new InputError('bad-flag', '--server is not a plain https URL', 'Write it like https://ca.example.com:8443.')
}

/** Talks to the enrollment service. It verifies every connection before it sends anything. */
export class EnrollmentClient {
  readonly #http: HttpClient

  constructor(
    private readonly server: string,
    trust: Trust,
    private readonly route: Route,
    private readonly options: ClientOptions,
  ) {
    const url = new URL(server)
    const verify = (sent: Buffer[]): void => {
      const problem = serviceProblem(sent.map(certificateFromDer), hostOf(url), trust, new Date())
      if (problem === undefined) return
      throw new CertletError(
        'untrusted-service',
        `${server}${describeRoute(route)} is not the enrollment service that this node trusts: ${problem}`,
        withInterceptionHint(
          "Nothing was sent. Check --server and this node's clock. If the CA was replaced, give the new one with --ca-file.",
          route,
        ),
      )
    }
    const { timeoutMs } = options
    this.#http = new HttpClient(url, { route, timeoutMs, maxBytes: MAX_ANSWER_BYTES, tls: { verify } })
  }

  /** Sends nothing about the node. The answer also has the CA bundle and the key type. */
  getChallenge() {
    return this.#withRetries(() => this.#post(ROUTES.challenge, {}, challengeAnswer), this.options.waitMs)
  }

  /** Sends a signed request. Each attempt gets a new challenge. */
  send<Answer>(
    route: SignedRoute,
    fields: object,
    prove: (statement: Buffer) => Promise<Evidence>,
    schema: z.ZodMiniType<Answer>,
    waitMs = this.options.waitMs,
  ): Promise<Answer> {
    return this.#withRetries(async () => {
      const { challenge } = await this.#post(ROUTES.challenge, {}, challengeAnswer)
      const payload = JSON.stringify({ ...fields, challenge })
      return this.#post(ROUTES[route], { payload, evidence: await prove(statement(route, payload)) }, schema)
    }, waitMs)
  }

  async #withRetries<T>(attempt: () => Promise<T>, waitMs: number): Promise<T> {
    const { progress } = this.options
    const deadline = performance.now() + waitMs
    let lastCode: string | undefined
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, MAX_PAUSE_MS)) {
      try {
        return await attempt().finally(() => this.#http.close())
      } catch (error) {
        const leftMs = deadline - performance.now()
        if (!(error instanceof ServiceError) || !error.isTransient || leftMs <= 0) throw error
        if (lastCode !== error.code) progress.warn(`${error.message}; trying for up to ${formatDuration(leftMs)}`)
        lastCode = error.code
        // Jitter, so that nodes that were refused together do not retry together.
        await pause(Math.min(jittered(Math.max(pauseMs, error.retryAfterMs ?? 0)), leftMs))
      }
    }
  }

  async #post<Answer>(path: string, json: object, schema: z.ZodMiniType<Answer>): Promise<Answer> {
    const response = await this.#http.request({ method: 'POST', path, json }).catch((error: unknown) => {
      throw this.#failure(error)
    })
    if (response.status !== 200) throw this.#refusal(response)
    const { data } = z.safeParse(schema, parseJson(response.body))
    if (data === undefined) throw badAnswer(`it is not what ${path} returns`)
    return data
  }

  #failure(error: unknown): CertletError {
    if (error instanceof ProxyError) {
      const failure = failureOnRoute(`cannot reach ${this.server}`, this.route, error)
      // A wrong password or a proxy's rule will not change by waiting.
      const isTransient = error.code === 'proxy-unreachable' || error.code === 'proxy-upstream'
      return isTransient ? new ServiceError(0, failure.code, failure.message, failure.hint) : failure
    }
    if (error instanceof CertletError) return error
    const code = codeOf(error) ?? ''
    if (code === 'EMSGSIZE' || /^(HPE|Z)_/.test(code)) return badAnswer(messageOf(error))
    const where = this.server + describeRoute(this.route)
    const hint = withBypassHint('Check --server, and that certlet serve enrollment runs there.', this.route)
    if (code.startsWith('ERR_SSL')) return new CertletError('no-tls', `no TLS with ${where} (${code})`, hint)
    return new ServiceError(0, 'service-unreachable', `cannot reach ${where}: ${messageOf(error)}`, hint)
  }

  #refusal(response: HttpResponse): ServiceError {
    const { status, headers } = response
    const { code, message, hint } = z.safeParse(refusal, parseJson(response.body)).data?.error ?? {
      code: 'service-error',
      message: `HTTP status ${status}`,
      hint: "Check --server, and read the service's log.",
    }
    const shown = (text: string): string => printable(shorten(text, 500))
    const retryAfterMs = (Number(headers['retry-after']) || 0) * SECOND
    // Through a proxy, the service sees the proxy's address.
    const next = code.endsWith('other-source') ? withBypassHint(shown(hint), this.route) : shown(hint)
    const cause = `the service says${describeRoute(this.route)}: ${shown(message)}`
    return new ServiceError(status, code, cause, next, retryAfterMs)
  }
}
