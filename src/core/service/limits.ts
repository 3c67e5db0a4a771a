import { SECOND } from '../../lib/duration.js'

export const LIMITS = {
  bodyBytes: 64 * 1024,
  headerBytes: 16 * 1024,
  handshakeMs: 10 * SECOND,
  headersMs: 10 * SECOND,
  /** Headers and body together. */
  requestMs: 20 * SECOND,
  /** Between two requests. */
  idleMs: 5 * SECOND,
  /** How long a shutdown waits for requests in flight. Kubernetes kills the process after 30 s. */
  stopMs: 25 * SECOND,
  connections: 1024,
  requestsPerConnection: 100,
  /** Requests a second from one address. Zero lifts this limit and the next. */
  ratePerSource: 50,
  connectionsPerSource: 256,
}
export type Limits = typeof LIMITS

/** An address may use up this many seconds of its rate at once. */
const BURST_SECONDS = 10

/** The limit for each client address. A rate of zero means none. */
export function sourceRateLimit(perSecond: number): RateLimit | undefined {
  return perSecond > 0 ? new RateLimit(perSecond, perSecond * BURST_SECONDS) : undefined
}

/** A token bucket for each key. Beyond `maxKeys`, the least recently seen keys are forgotten. */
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
