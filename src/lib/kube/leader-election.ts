// Leader election by client-go's rules, and with its proportions: a Lease of 15 s, renewed every 2 s, given up after 10 s.
import { SECOND } from '../duration.js'
import type { KubeClient } from './client.js'
import { type Candidate, LeaseLock } from './lease-lock.js'
import { jittered, pause } from './pause.js'

export interface LeadOptions extends Candidate {
  /** A failed request, or the throw of `work`. */
  onError?(error: unknown): void
  durationMs?: number | undefined
}

export interface LeaderElection {
  isLeader(): boolean
  /** Aborts the work, waits for it, and releases the Lease. */
  stop(): Promise<void>
}

type Work = (signal: AbortSignal) => Promise<void>

/** Runs `work` whenever this process holds the Lease, never twice at once. If it ends by itself, the Lease is released. */
export function startLeaderElection(client: KubeClient, options: LeadOptions, work: Work): LeaderElection {
  return new Election(client, options, work)
}

class Election implements LeaderElection {
  readonly #lock: LeaseLock
  readonly #durationMs: number
  readonly #stopped = new AbortController()
  readonly #running: Promise<void>
  #term: AbortController | undefined
  /** Until when it is certain that nobody else leads, with a third of the Lease to spare. */
  #safeUntil = 0
  /** A write whose answer was lost may have taken the Lease too. */
  #mayHold = false

  constructor(
    client: KubeClient,
    private readonly options: LeadOptions,
    private readonly work: Work,
  ) {
    this.#durationMs = options.durationMs ?? 15 * SECOND
    this.#lock = new LeaseLock(client, options, this.#durationMs)
    this.#running = this.#stand()
  }

  isLeader(): boolean {
    return this.#term?.signal.aborted === false && performance.now() < this.#safeUntil
  }

  stop(): Promise<void> {
    this.#stopped.abort()
    this.#term?.abort()
    return this.#running
  }

  async #stand(): Promise<void> {
    const { signal } = this.#stopped
    while (!signal.aborted) {
      const leads = (await this.#claim()) === 'held' && performance.now() < this.#safeUntil && !signal.aborted
      if (leads) await this.#serve()
      // After a term the pause is longer than the others', so that one of them gets its turn.
      await pause(jittered(this.#durationMs / (leads ? 5 : 20)), signal)
    }
    await this.#release()
  }

  async #serve(): Promise<void> {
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

  /** Goes on while aborted work winds down, so that the next leader does not overlap with it. */
  async #renew(term: AbortController, ended: AbortSignal): Promise<void> {
    while (!ended.aborted) {
      const deadline = setTimeout(() => term.abort(), this.#safeUntil - performance.now())
      await pause((this.#durationMs * 2) / 15, ended)
      if (!ended.aborted && (await this.#claim()) === 'taken') term.abort()
      clearTimeout(deadline)
      if (performance.now() >= this.#safeUntil) return term.abort()
    }
  }

  async #claim(): Promise<'held' | 'taken' | 'unknown'> {
    // Others count from when they see the write, which cannot be before now.
    const began = performance.now()
    try {
      const outcome = await this.#lock.claim()
      if (outcome === 'overtaken') return 'unknown'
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
