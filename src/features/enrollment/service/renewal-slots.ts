import { Refusal } from '../../../core/service/http.js'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { plural } from '../../../lib/text.js'

/** How long a renewal that fails, or is not heard of again, keeps its place. */
export const HOLD = 10 * MINUTE

interface Place {
  since: number
  until: number
}

/** The few places in which nodes may renew, and so restart their kubelets, at one time. */
export class RenewalSlots {
  readonly #taken = new Map<string, Place>()
  /** Nodes that used up a whole hold, and until when they give way to others. */
  readonly #lapsed = new Map<string, number>()
  /** The last two nodes that found no place, with the time. Two, so that one is not the node that asks. */
  #waiting: { node: string; at: number }[] = []

  constructor(
    private readonly size: number,
    private readonly settleMs: number,
    private readonly now: () => number = () => Date.now(),
  ) {}

  get inUse(): number {
    this.#sweep()
    return this.#taken.size
  }

  /** Throws if the node must wait. Returns what undoes it, for a renewal that issues nothing. */
  take(node: string): () => void {
    this.#sweep()
    const now = this.now()
    const held = this.#taken.get(node)
    if (held) {
      // Trying again does not begin the hold anew.
      if (now >= held.since + HOLD) throw this.#busy()
      this.#taken.set(node, { since: held.since, until: held.since + HOLD })
      return () => this.#taken.set(node, held)
    }
    if (this.#taken.size >= this.size) {
      const others = this.#waiting.filter((each) => each.node !== node)
      if (!this.#lapsed.has(node)) this.#waiting = [...others.slice(-1), { node, at: now }]
      throw this.#busy()
    }
    if (this.#lapsed.has(node) && this.#waiting.some((each) => each.node !== node && now - each.at < HOLD))
      throw this.#busy()
    this.#waiting = this.#waiting.filter((each) => each.node !== node)
    this.#taken.set(node, { since: now, until: now + HOLD })
    return () => this.#taken.delete(node)
  }

  /** For a renewal that began before the service did. */
  restore(node: string, since: number): void {
    const now = this.now()
    if (since + HOLD > now) this.#taken.set(node, { since, until: Math.min(since, now) + HOLD })
  }

  /** The node serves its new certificate. Its pods still need time to be Ready again. */
  settle(node: string): void {
    const held = this.#taken.get(node)
    if (held) held.until = Math.min(this.now(), held.since + HOLD) + this.settleMs
  }

  #sweep(): void {
    const now = this.now()
    for (const [node, { since, until }] of this.#taken) {
      if (until > now) continue
      this.#taken.delete(node)
      if (until >= since + HOLD) this.#lapsed.set(node, until + HOLD)
    }
    for (const [node, until] of this.#lapsed) if (until <= now) this.#lapsed.delete(node)
  }

  #busy(): Refusal {
    return new Refusal(
      429,
      'renewals-busy',
      `the service grants ${plural(this.size, 'renewal')} at a time, and it is the turn of other nodes`,
      'Try again shortly.',
      Math.max(SECOND, this.settleMs),
    )
  }
}
