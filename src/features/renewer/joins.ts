// Gives the kubelet CA's bundle to control planes that joined by plain kubeadm. It never waits for a renewal.
import type { NodeResult } from '../../core/rollout/result.js'
import { errorFields, type Log } from '../../core/service/log.js'
import { SECOND } from '../../lib/duration.js'
import { asCertletError } from '../../lib/errors.js'
import { pause } from '../../lib/poll.js'
import { serialQueue } from '../../lib/serial-queue.js'
import { type Failure, failedAgain } from './nodes.js'
import type { Operations } from './operations.js'
import { retryDelay } from './schedule.js'

/** A new control plane must work within a minute, and the restart of its API server takes much of that. */
const POLL_MS = 3 * SECOND
const FIRST_RETRIES = 3

type JoinOperations = Pick<Operations, 'findNewControlPlanes' | 'completeControlPlanes'>

export class Joins {
  /** By ID. Without a failure, that control plane is done. */
  #tried = new Map<string, { failure?: Failure; retryAt: number }>()
  readonly #queue = serialQueue()

  constructor(
    private readonly operations: JoinOperations,
    private readonly log: Log,
    private readonly pollMs = POLL_MS,
  ) {}

  async run(stop: AbortSignal): Promise<void> {
    while (!stop.aborted) {
      await this.completePending(stop)
      await pause(this.pollMs, stop)
    }
  }

  /** Never throws. */
  completePending(stop: AbortSignal): Promise<void> {
    return this.#queue(() => this.#complete(stop)).catch((error: unknown) => {
      this.log('warn', 'watch-failed', { resource: 'control planes', ...errorFields(error) })
    })
  }

  failures(): Failure[] {
    return [...this.#tried.values()].flatMap(({ failure }) => failure ?? [])
  }

  async #complete(stop: AbortSignal): Promise<void> {
    const found = await this.operations.findNewControlPlanes()
    this.#tried = new Map([...this.#tried].filter(([id]) => found.some((one) => one.id === id)))
    const due = found.filter(({ id }) => (this.#tried.get(id)?.retryAt ?? 0) <= Date.now())
    if (due.length === 0 || stop.aborted) return
    const nodes = due.map(({ node }) => node)
    const results = await this.operations
      .completeControlPlanes(nodes, stop)
      .catch((error: unknown) =>
        nodes.map(({ name }): NodeResult => ({ name, outcome: 'failed', error: asCertletError(error) })),
      )
    for (const { id, node } of due) {
      const result = results.find(({ name }) => name === node.name)
      if (result) this.#record(id, result)
    }
  }

  #record(id: string, { name, outcome, error }: NodeResult): void {
    if (!error) {
      if (outcome === 'changed') this.log('info', 'control-plane-completed', { node: name })
      this.#tried.set(id, { retryAt: Number.POSITIVE_INFINITY })
      return
    }
    const failure = failedAgain(this.#tried.get(id)?.failure, name, error)
    this.log('error', 'control-plane-not-completed', { node: name, ...errorFields(error) })
    // A node that is still joining may not be ready for a pod yet.
    const delay = failure.count <= FIRST_RETRIES ? 0 : retryDelay(failure.count - FIRST_RETRIES)
    this.#tried.set(id, { failure, retryAt: Date.now() + delay })
  }
}
