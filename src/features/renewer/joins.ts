// Gives the kubelet CA's bundle to control planes that joined by plain kubeadm. It never waits for a renewal.
import type { NodeResult } from '../../core/rollout/result.js'
import { errorFields, type Log } from '../../core/service/log.js'
import { MINUTE, SECOND } from '../../lib/duration.js'
import { asCertletError } from '../../lib/errors.js'
import { pause } from '../../lib/poll.js'
import { serialQueue } from '../../lib/serial-queue.js'
import { type Failure, failedAgain } from './nodes.js'
import type { Operations } from './operations.js'
import { retryDelay } from './schedule.js'

/** A new control plane must work within a minute, and the restart of its API server takes much of that. */
const POLL_MS = 3 * SECOND
const FIRST_RETRIES = 3
/** During a restart, and until its mirror pod has caught up, a control plane can look complete. */
const REMEMBER_MS = 10 * MINUTE

type JoinOperations = Pick<Operations, 'findNewControlPlanes' | 'completeControlPlanes'>

export class Joins {
  /** The IDs that need nothing more. */
  #done = new Set<string>()
  /** By name, since a change that is reverted restarts the API server, and so gives it a new ID. */
  readonly #failed = new Map<string, { failure: Failure; retryAt: number }>()
  #pendingNames = new Set<string>()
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
    return [...this.#pendingNames].flatMap((name) => this.#failed.get(name)?.failure ?? [])
  }

  async #complete(stop: AbortSignal): Promise<void> {
    const pending = await this.#findPending()
    const due = pending.filter(({ node }) => (this.#failed.get(node.name)?.retryAt ?? 0) <= Date.now())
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

  /** Also forgets the control planes that are no longer new. */
  async #findPending() {
    const found = await this.operations.findNewControlPlanes()
    this.#done = new Set(found.map(({ id }) => id).filter((id) => this.#done.has(id)))
    const pending = found.filter(({ id }) => !this.#done.has(id))
    this.#pendingNames = new Set(pending.map(({ node }) => node.name))
    for (const [name, { retryAt }] of this.#failed) {
      if (!this.#pendingNames.has(name) && Date.now() > retryAt + REMEMBER_MS) this.#failed.delete(name)
    }
    return pending
  }

  #record(id: string, { name, outcome, error }: NodeResult): void {
    if (!error) {
      if (outcome === 'changed') this.log('info', 'control-plane-completed', { node: name })
      this.#done.add(id)
      this.#failed.delete(name)
      return
    }
    const failure = failedAgain(this.#failed.get(name)?.failure, name, error)
    this.log('error', 'control-plane-not-completed', { node: name, ...errorFields(error) })
    // A node that is still joining may not be ready for a pod yet.
    const delay = failure.count <= FIRST_RETRIES ? 0 : retryDelay(failure.count - FIRST_RETRIES)
    this.#failed.set(name, { failure, retryAt: Date.now() + delay })
  }
}
