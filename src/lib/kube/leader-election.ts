// Leader election with client-go's rules and timing: a Lease of 15 s, renewed every 2 s, given up after 10 s.
import { SECOND } from '../duration.js'
import { jittered, pause } from '../poll.js'
import type { KubeClient } from './client.js'
import { type Candidate, LeaseLock } from './lease-lock.js'

export interface ElectionOptions extends Candidate {
  /** Called when a request fails or `work` throws. */
  onError?(error: unknown): void
  durationMs?: number | undefined
}

type Work = (signal: AbortSignal) => Promise<void>

/** Runs `work` whenever this process holds the Lease, never twice at once. If it ends by itself, the Lease is released. */
export function startLeaderElection(client: KubeClient, options: ElectionOptions, work: Work): LeaderElection {
  return new LeaderElection(client, options, work)
}

export class LeaderElection {
  readonly #lock: LeaseLock
  readonly #durationMs: number
  readonly #stopped = new AbortController()
  readonly #running: Promise<void>
  #term: AbortController | undefined
  /** Until this time no other process can lead. It leaves a third of the Lease as a margin. */
  #safeUntil = 0
  /** True after a failed write too, which may have taken the Lease before its answer was lost. */
  #mayHold = false

  constructor(
    client: KubeClient,
    private readonly options: ElectionOptions,
    private readonly work: Work,
  ) {
    this.#durationMs = options.durationMs ?? 15 * SECOND
    this.#lock = new LeaseLock(client, options, this.#durationMs)
    this.#running = this.#campaign()
  }

  isLeader(): boolean {
    return this.#term?.signal.aborted === false && performance.now() < this.#safeUntil
  }

  /** Aborts the work, waits for it, and releases the Lease. */
  stop(): Promise<void> {
    this.#stopped.abort()
    this.#term?.abort()
    return this.#running
  }

  async #campaign(): Promise<void> {
    const { signal } = this.#stopped
    while (!signal.aborted) {
      const leads = (await this.#tryAcquire()) === 'held' && performance.now() < this.#safeUntil && !signal.aborted
      if (leads) await this.#lead()
      // A former leader pauses longer, so that another candidate gets a turn.
      await pause(jittered(this.#durationMs / (leads ? 5 : 20)), signal)
    }
    await this.#release()
  }

  async #lead(): Promise<void> {
    const [term, ended] = [new AbortController(), new AbortController()]
    this.#term = term
    const renewing = this.#renew(term, ended.signal)
    try {
      await this.work(term.signal)
    } catch (error) {
      if (!term.signal.aborted) this.options.onError?.(error)
    }
    term.abort()
    ended.abort()
    await renewing
    await this.#release()
  }

  /** Continues while aborted work finishes, so that the next leader does not overlap with it. */
  async #renew(term: AbortController, ended: AbortSignal): Promise<void> {
    while (!ended.aborted) {
      const deadline = setTimeout(() => term.abort(), this.#safeUntil - performance.now())
      await pause((this.#durationMs * 2) / 15, ended)
      if (!ended.aborted && (await this.#tryAcquire()) === 'taken') term.abort()
      clearTimeout(deadline)
      if (performance.now() >= this.#safeUntil) return term.abort()
    }
  }

  async #tryAcquire(): Promise<'held' | 'taken' | 'unknown'> {
    // Other candidates time the Lease from when they see the write, which is later than this.
    const began = performance.now()
    try {
      const outcome = await this.#lock.tryAcquire()
      if (outcome === 'conflict') return 'unknown'
      this.#mayHold = outcome === 'held'
      this.#safeUntil = outcome === 'held' ? began + (this.#durationMs * 2) / 3 : 0
      return outcome
    } catch (error) {
      this.#mayHold = true
      this.options.onError?.(error)
      return 'unknown'
    }
  }

  async #release(): Promise<void> {
    if (!this.#mayHold) return
    this.#mayHold = false
    await this.#lock.release().catch((error: unknown) => this.options.onError?.(error))
  }
}
