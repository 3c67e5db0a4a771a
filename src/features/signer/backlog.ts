// Runs jobs a few at a time, and retries those that are not done. It knows nothing of certificates.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import { jittered, pause } from '../../lib/poll.js'

/** `not-yet`: nothing is wrong, but the job must wait. */
export type AttemptResult = 'done' | 'not-yet' | 'failed'

export interface Job {
  /** Owners take turns, so one with thousands of jobs delays another by only one job. */
  readonly owner: string
  /** Must not throw. */
  attempt(): Promise<AttemptResult>
}

interface QueuedJob {
  job: Job
  attempts: number
}

export const SIGNING_CONCURRENCY = 16
const FIRST_RETRY_MS = 50
const MAX_RETRY_MS = { 'not-yet': 2 * SECOND, failed: 20 * SECOND }
const MAX_WORKER_PAUSE_MS = SECOND
const READY_POLL_MS = 100

export class Backlog {
  /** By owner. The first owner is next. */
  readonly #queues = new Map<string, Set<QueuedJob>>()
  readonly #idleWorkers: (() => void)[] = []
  #failuresInARow = 0

  constructor(private readonly isReady: () => boolean) {}

  add(job: Job, attempts = 0): void {
    const queue = this.#queues.get(job.owner) ?? new Set()
    this.#queues.set(job.owner, queue.add({ job, attempts }))
    this.#idleWorkers.pop()?.()
  }

  /** Ends once `signal` has aborted and no job is running. */
  async run(signal: AbortSignal): Promise<void> {
    signal.addEventListener('abort', () => {
      for (const wake of this.#idleWorkers.splice(0)) wake()
    })
    await Promise.all(Array.from({ length: SIGNING_CONCURRENCY }, () => this.#work(signal)))
  }

  async #work(signal: AbortSignal): Promise<void> {
    // Attempts that need no I/O must not starve timers, such as the one that renews the Lease.
    for (; !signal.aborted; await yieldToEventLoop()) {
      if (!this.isReady()) {
        await pause(READY_POLL_MS, signal)
        continue
      }
      const next = this.#takeNext()
      if (next) await this.#attempt(next, signal)
      else await new Promise<void>((wake) => this.#idleWorkers.push(wake))
    }
  }

  #takeNext(): QueuedJob | undefined {
    const [queue] = this.#queues.values()
    const [next] = queue ?? []
    if (!queue || !next) return undefined
    queue.delete(next)
    // Deleting and adding moves the owner to the end.
    this.#queues.delete(next.job.owner)
    if (queue.size > 0) this.#queues.set(next.job.owner, queue)
    return next
  }

  async #attempt({ job, attempts }: QueuedJob, signal: AbortSignal): Promise<void> {
    const result = await job.attempt()
    if (result === 'done') {
      this.#failuresInARow = 0
      return
    }
    const delayMs = jittered(Math.min(FIRST_RETRY_MS * 2 ** attempts, MAX_RETRY_MS[result]))
    // After `run` has ended, nothing takes the job, and the timer must not keep the process alive.
    setTimeout(() => this.add(job, attempts + 1), delayMs).unref()
    // In an outage, a long backlog must not hit the API server all at once.
    if (result === 'failed') await pause(Math.min(10 * this.#failuresInARow++, MAX_WORKER_PAUSE_MS), signal)
  }
}
