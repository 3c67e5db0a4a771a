// Works through jobs a few at a time, and comes back to those that are not done. It knows nothing of certificates.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import { jittered, pause } from '../../lib/kube/pause.js'
import { FairQueue } from './fair-queue.js'

export interface Job {
  /** Owners take turns. */
  owner: string
}

/** `early`: nothing is wrong, but it cannot be done yet. */
export type Turn = 'done' | 'early' | 'failed'

export const SIGNING_CONCURRENCY = 16
const FIRST_PAUSE_MS = 50
const LONGEST_PAUSE_MS = { early: 2 * SECOND, failed: 20 * SECOND }
/** For a worker, while everything fails. */
const LONGEST_REST_MS = SECOND
const READY_POLL_MS = 100

export class Backlog<T extends Job> {
  readonly #queue = new FairQueue<{ job: T; turns: number }>()
  readonly #timers = new Set<NodeJS.Timeout>()
  readonly #idle: (() => void)[] = []
  #failuresInARow = 0

  constructor(
    private readonly isReady: () => boolean,
    /** It must not throw. */
    private readonly attempt: (job: T) => Promise<Turn>,
  ) {}

  add(job: T, turns = 0): void {
    this.#queue.add(job.owner, { job, turns })
    this.#idle.pop()?.()
  }

  /** Ends once `signal` has aborted and no job is under way. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => {
      for (const wake of this.#idle.splice(0)) wake()
    })
    await Promise.all(Array.from({ length: SIGNING_CONCURRENCY }, () => this.#work(signal)))
    for (const timer of this.#timers) clearTimeout(timer)
  }

  async #work(signal: AbortSignal): Promise<void> {
    // Turns that need no I/O must not keep out timers, such as the one that renews the Lease.
    for (; !signal.aborted; await nextTurn()) {
      if (!this.isReady()) {
        await pause(READY_POLL_MS, signal)
        continue
      }
      const next = this.#queue.take()
      if (next) await this.#turn(next.job, next.turns, signal)
      else await new Promise<void>((wake) => this.#idle.push(wake))
    }
  }

  async #turn(job: T, turns: number, signal: AbortSignal): Promise<void> {
    const turn = await this.attempt(job)
    if (turn === 'done') {
      this.#failuresInARow = 0
      return
    }
    const timer = setTimeout(
      () => {
        this.#timers.delete(timer)
        this.add(job, turns + 1)
      },
      jittered(Math.min(FIRST_PAUSE_MS * 2 ** turns, LONGEST_PAUSE_MS[turn])),
    )
    this.#timers.add(timer)
    // In an outage, a long backlog must not be thrown at the server all at once.
    if (turn === 'failed') await pause(Math.min(10 * this.#failuresInARow++, LONGEST_REST_MS), signal)
  }
}
