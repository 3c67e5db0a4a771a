import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto'
import { forbidden } from '../../../core/service/http.js'
import { MINUTE } from '../../../lib/duration.js'

const LIFETIME_MS = 2 * MINUTE
const FORM = /^((\d{1,15})\.[\w-]{22})\.([\w-]{43})$/

/**
 * A challenge carries its own time and MAC, so handing one out stores nothing. A restart loses the list of used
 * challenges, but also the key, so none can be replayed.
 */
export class Challenges {
  readonly #key = randomBytes(32)
  /** With the time at which each can be forgotten, earliest first. */
  readonly #used = new Map<string, number>()

  /** The clock must never run backwards. */
  constructor(private readonly now: () => number = () => performance.now()) {}

  make(): string {
    const body = `${Math.floor(this.now())}.${randomBytes(16).toString('base64url')}`
    return `${body}.${this.#mac(body)}`
  }

  /** Call it only for an authenticated client, as each call takes memory. */
  redeem(challenge: string | undefined): void {
    const now = this.now()
    const [, body, madeAt, mac] = FORM.exec(challenge ?? '') ?? []
    if (!body || !mac || !timingSafeEqual(Buffer.from(mac), Buffer.from(this.#mac(body))))
      throw refusal('is missing, or not from this run of the service')
    if (now - Number(madeAt) >= LIFETIME_MS) throw refusal('is older than two minutes')
    if (this.#used.has(body)) throw refusal('has been used')
    for (const [old, until] of this.#used) {
      if (until > now) break
      this.#used.delete(old)
    }
    this.#used.set(body, now + LIFETIME_MS)
  }

  #mac(body: string): string {
    return createHmac('sha256', this.#key).update(body).digest('base64url')
  }
}

const refusal = (problem: string) => forbidden('bad-challenge', `the challenge ${problem}`, 'Run the command again.')
