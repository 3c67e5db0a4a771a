import { Refusal } from '../../../core/service/http.js'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { plural } from '../../../lib/text.js'

/** How long a renewal keeps its slot if it fails, or is never confirmed. */
export const SLOT_TIMEOUT_MS = 10 * MINUTE

interface Slot {
  since: number
  until: number
}

/** Limits how many nodes renew, and so restart their kubelets, at one time. */
export class RenewalSlots {
  readonly #taken = new Map<string, Slot>()
  /** Nodes whose slot timed out, and until when other nodes go first. */
  readonly #timedOut = new Map<string, number>()
  /** The last two nodes that found no free slot. With two, one is always another node than the one that asks. */
  #waiting: { node: string; at: number }[] = []

  constructor(
    private readonly size: number,
    private readonly settleMs: number,
    private readonly now: () => number = () => Date.now(),
  ) {}

  get inUse(): number {
    this.#expire()
    return this.#taken.size
  }

  /** Throws if the node must wait. Returns a function that undoes the call, for a renewal that issues nothing. */
  take(node: string): () => void {
    this.#expire()
    const now = this.now()
    const held = this.#taken.get(node)
    if (held) {
      // A retry does not restart the timeout.
      if (now >= held.since + SLOT_TIMEOUT_MS) throw this.#busy()
      this.#taken.set(node, { since: held.since, until: held.since + SLOT_TIMEOUT_MS })
      return () => this.#taken.set(node, held)
    }
    if (this.#taken.size >= this.size) {
      const others = this.#waiting.filter((each) => each.node !== node)
      if (!this.#timedOut.has(node)) this.#waiting = [...others.slice(-1), { node, at: now }]
      throw this.#busy()
    }
    if (this.#timedOut.has(node) && this.#waiting.some((each) => each.node !== node && now - each.at < SLOT_TIMEOUT_MS))
      throw this.#busy()
    this.#waiting = this.#waiting.filter((each) => each.node !== node)
    this.#taken.set(node, { since: now, until: now + SLOT_TIMEOUT_MS })
    return () => this.#taken.delete(node)
  }

  /** For a renewal that began before the service did. */
  restore(node: string, since: number): void {
    const now = this.now()
    if (since + SLOT_TIMEOUT_MS > now) this.#taken.set(node, { since, until: Math.min(since, now) + SLOT_TIMEOUT_MS })
  }

  /** The node serves its new certificate. Its pods still need time to be Ready again. */
  settle(node: string): void {
    const held = this.#taken.get(node)
    if (held) held.until = Math.min(this.now(), held.since + SLOT_TIMEOUT_MS) + this.settleMs
  }

  #expire(): void {
    const now = this.now()
    for (const [node, { since, until }] of this.#taken) {
      if (until > now) continue
      this.#taken.delete(node)
      if (until >= since + SLOT_TIMEOUT_MS) this.#timedOut.set(node, until + SLOT_TIMEOUT_MS)
    }
    for (const [node, until] of this.#timedOut) if (until <= now) this.#timedOut.delete(node)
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
