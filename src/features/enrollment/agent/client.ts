import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError, codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { hostOf } from '../../../lib/net/dial.js'
import { HttpClient, type HttpResponse } from '../../../lib/net/http.js'
import { failureOnRoute, ProxyError } from '../../../lib/net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../../../lib/net/route.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable, shorten } from '../../../lib/text.js'
import { certificateFromDer } from '../../../lib/x509/certificate.js'
import {
  type ChallengeAnswer,
  challengeAnswer,
  type Evidence,
  ROUTES,
  type SignedRoute,
  statement,
} from '../protocol.js'
import { badAnswer } from './answers.js'
import { serviceProblem, type Trust } from './trust.js'

const MAX_ANSWER_BYTES = 256 * 1024
const FIRST_PAUSE_MS = 250
const LONGEST_PAUSE_MS = 30 * SECOND
const LATER = [408, 429, 502, 503, 504]

const refusal = z.object({
  error: z.object({ code: z.string().check(z.regex(/^[a-z0-9-]{1,64}$/)), message: z.string(), hint: z.string() }),
})

/** The service said no, or could not be reached (status 0). */
export class ServiceError extends CertletError {
  constructor(
    readonly status: number,
    code: string,
    message: string,
    hint: string,
    readonly retryAfterMs = 0,
  ) {
    super(code, message, hint)
  }

  get mayPass(): boolean {
    // A service that restarts forgets its challenges.
    return this.status === 0 || LATER.includes(this.status) || this.code === 'bad-challenge'
  }
}

export interface Patience {
  /** For one exchange. */
  timeoutMs: number
  /** For a service that is not up, or is busy. */
  waitMs: number
  warn(text: string): void
}

export function parseServer(text: string): string {
  const url = URL.canParse(text.trim()) ? new URL(text.trim()) : undefined
  if (url?.protocol === 'https:' && !url.username && !url.password && !url.search && !url.hash) {
    return url.href.replace(/\/+$/, '')
  }
  // Not quoted, since it may hold a password.
  throw new InputError('bad-flag', '--server is not a plain https URL', 'Write it like https://ca.example.com:8443.')
}

/** The enrollment service. Every connection is verified before anything is sent on it. */
export class EnrollmentClient {
  readonly #http: HttpClient

  constructor(
    private readonly server: string,
    trust: Trust,
    private readonly route: Route,
    private readonly patience: Patience,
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
    this.#http = new HttpClient(url, {
      route,
      timeoutMs: patience.timeoutMs,
      maxBytes: MAX_ANSWER_BYTES,
      tls: { verify },
    })
  }

  /** Sends nothing of the node's. */
  getChallenge(): Promise<ChallengeAnswer> {
    return this.#patiently(() => this.#post(ROUTES.challenge, {}, challengeAnswer), this.patience.waitMs)
  }

  /** Each attempt answers a challenge of its own. */
  ask<Answer>(
    route: SignedRoute,
    fields: object,
    prove: (statement: Buffer) => Promise<Evidence>,
    schema: z.ZodMiniType<Answer>,
    waitMs = this.patience.waitMs,
  ): Promise<Answer> {
    return this.#patiently(async () => {
      const { challenge } = await this.#post(ROUTES.challenge, {}, challengeAnswer)
      const payload = JSON.stringify({ ...fields, challenge })
      return this.#post(ROUTES[route], { payload, evidence: await prove(statement(route, payload)) }, schema)
    }, waitMs)
  }

  async #patiently<T>(attempt: () => Promise<T>, waitMs: number): Promise<T> {
    const deadline = performance.now() + waitMs
    let told: string | undefined
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
      const outcome = await attempt()
        .then((answer) => ({ answer }))
        .catch((error: unknown) => {
          if (error instanceof ServiceError && error.mayPass && performance.now() < deadline) return error
          throw error
        })
        .finally(() => this.#http.close())
      if (!(outcome instanceof ServiceError)) return outcome.answer
      const left = Math.max(deadline - performance.now(), 0)
      if (told !== outcome.code) this.patience.warn(`${outcome.message}; trying for up to ${formatDuration(left)}`)
      told = outcome.code
      // Nodes that were turned away together must not come back together.
      await sleep(Math.min(Math.max(pause, outcome.retryAfterMs) * (1 + Math.random() / 2), left))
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
      // Waiting mends neither a password nor a rule.
      const mayPass = error.code === 'proxy-unreachable' || error.code === 'proxy-upstream'
      return mayPass ? new ServiceError(0, failure.code, failure.message, failure.hint) : failure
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
    return new ServiceError(
      status,
      code,
      `the service says${describeRoute(this.route)}: ${shown(message)}`,
      next,
      retryAfterMs,
    )
  }
}
