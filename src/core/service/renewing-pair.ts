import { SECOND } from '../../lib/duration.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { errorFields, type Log } from './log.js'
import type { KeyPair } from './shown-certificate.js'

const RETRY_AFTER = 10 * SECOND

export interface Held {
  pair: KeyPair
  leaf: Certificate
  renewAt: number
}

/** A service's own pair, and when to ask for the next. */
export class RenewingPair {
  #held: Held | undefined
  #attempt: { signer: unknown; done: Promise<Held>; retryAt: number } | undefined

  constructor(private readonly log: Log) {}

  /** Waits for a new one when `signer` has changed. One that is merely getting old is replaced in the background. */
  async current(signer: unknown, issue: () => Promise<Held>): Promise<KeyPair> {
    const last = this.#attempt
    if (!last || last.signer !== signer) return (await this.#renew(signer, issue)).pair
    if (Date.now() >= last.retryAt) this.#renew(signer, issue)
    return (this.#held ?? (await last.done)).pair
  }

  #renew(signer: unknown, issue: () => Promise<Held>): Promise<Held> {
    const attempt = { signer, done: issue(), retryAt: Number.POSITIVE_INFINITY }
    const earlier = this.#held
    if (this.#attempt?.signer !== signer) this.#held = undefined
    this.#attempt = attempt
    attempt.done.then(
      (held) => {
        attempt.retryAt = held.renewAt
        if (this.#attempt === attempt) this.#held = held
      },
      (error: unknown) => {
        attempt.retryAt = Date.now() + RETRY_AFTER
        if (!earlier) return
        this.#held ??= earlier
        this.log('error', 'certificate-not-renewed', { notAfter: earlier.leaf.notAfter, ...errorFields(error) })
      },
    )
    return attempt.done
  }
}
