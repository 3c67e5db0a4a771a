import { SECOND } from '../../lib/duration.js'

/** A token bucket for each key. Of more than `maxKeys`, those not seen for longest are forgotten. */
export class RateLimit {
  /** When each key's bucket is full again. */
  #recent = new Map<string, number>()
  #older = new Map<string, number>()

  constructor(
    private readonly perSecond: number,
    private readonly burst: number,
    private readonly maxKeys = 50_000,
  ) {}

  get size(): number {
    return this.#recent.size + this.#older.size
  }

  /** Zero if the key may go ahead, or else the milliseconds until it may. */
  take(key: string, now = performance.now()): number {
    const cost = SECOND / this.perSecond
    const fullAt = Math.max(now, this.#recent.get(key) ?? this.#older.get(key) ?? now)
    const wait = Math.max(0, fullAt - now - (this.burst - 1) * cost)
    if (this.#recent.size >= this.maxKeys / 2) [this.#older, this.#recent] = [this.#recent, new Map()]
    this.#recent.set(key, wait > 0 ? fullAt : fullAt + cost)
    return wait
  }
}
