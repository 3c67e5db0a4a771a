// The leader's work: read the nodes that are due, and renew those that need it.
import type { NodeResult } from '../../core/rollout/result.js'
import { errorFields, type Log } from '../../core/service/log.js'
import { SECOND } from '../../lib/duration.js'
import { asCertletError } from '../../lib/errors.js'
import { pause } from '../../lib/poll.js'
import type { ClusterStatus } from '../cluster-certs/index.js'
import { Joins } from './joins.js'
import { type Failure, NodeRecords } from './nodes.js'
import type { NodeOperations, Operations } from './operations.js'
import { mustRenew, needsAttention, nextRun, PAUSE_PER_WORKER_MS } from './schedule.js'

/** How often it looks for changes on the control planes, and for new Nodes. */
const LOOK_MS = 10 * SECOND

export class Renewer {
  readonly nodes = new NodeRecords()
  /** When it last knew that it had missed nothing. */
  checkedAt = new Date(0)
  lastRun: Date | undefined
  /** The end of the last run in which no node failed. */
  lastSuccess: Date | undefined
  /** As last read. While there is one, nothing is renewed. */
  caRotation: ClusterStatus['caRotation']
  #workersNotBefore = 0

  constructor(
    private readonly operations: Operations,
    private readonly log: Log,
    private readonly countRenewal: (outcome: string) => void,
    private readonly joins = new Joins(operations, log),
  ) {}

  /** After `stop`, the node in progress finishes first. */
  async lead(stop: AbortSignal): Promise<void> {
    const renew = async (): Promise<void> => {
      while (!stop.aborted) await pause(await this.step(stop), stop)
    }
    await Promise.all([renew(), this.joins.run(stop)])
  }

  /** Does what is due now, and returns how long to sleep. */
  async step(stop: AbortSignal): Promise<number> {
    await this.#lookForChanges(stop)
    const now = Date.now()
    const { at, names } = nextRun(this.nodes.reachable(), now, this.#workersNotBefore, this.caRotation !== undefined)
    if (at > now || stop.aborted) return Math.min(at - now, LOOK_MS)
    await this.#run(names, stop)
    return 0
  }

  /** The longest-lasting first. */
  failures(): Failure[] {
    return [...this.nodes.failures(), ...this.joins.failures()].sort((a, b) => b.count - a.count)
  }

  async #lookForChanges(stop: AbortSignal): Promise<void> {
    try {
      const changed = await this.operations.changedAmong(this.#controlPlanes(), stop)
      this.checkedAt = new Date()
      for (const name of changed) this.nodes.markChanged(name, Date.now())
    } catch (error) {
      if (!stop.aborted) this.log('warn', 'watch-failed', { resource: 'pods', ...errorFields(error) })
    }
  }

  async #run(names: readonly string[], stop: AbortSignal): Promise<void> {
    // A run holds the control planes that it knows of, and a new one must not wait for that.
    await this.joins.completePending(stop)
    const began = Date.now()
    const work = async (nodes: NodeOperations): Promise<void> => {
      await this.#read(nodes, names)
      const due = this.#toRenew(names)
      if (due.length === 0 || stop.aborted || this.caRotation) return
      await this.#renew(nodes, due)
      if (!stop.aborted) await this.#read(nodes, due)
    }
    await this.operations.onNodes(stop, work).catch((error: unknown) => {
      this.nodes.recordRead(names, asCertletError(error), began)
      this.log('error', 'read-failed', { nodes: names, ...errorFields(error) })
    })
    const controlPlanes = this.#controlPlanes()
    const workers = names.filter((name) => !controlPlanes.includes(name))
    if (workers.length > 0) this.#workersNotBefore = Date.now() + workers.length * PAUSE_PER_WORKER_MS
    this.lastRun = new Date()
    if (!this.failures().some(({ name }) => names.includes(name))) this.lastSuccess = this.lastRun
  }

  async #read(nodes: NodeOperations, names: readonly string[]): Promise<void> {
    const began = Date.now()
    const status = await nodes.read(names)
    this.nodes.recordRead(names, status, began)
    this.log('info', 'read', { nodes: names })
    this.#followRotation(status)
    for (const { name, error } of status.unseen) this.log('error', 'read-failed', { node: name, ...errorFields(error) })
    const samples = this.nodes.all().flatMap((node) => (names.includes(node.name) ? node.samples : []))
    for (const { node, name, status, end } of samples.filter(needsAttention)) {
      this.log('warn', 'certificate-not-ok', { node, name, status, notAfter: end })
    }
  }

  /** A read that reached no node shows nothing of a rotation. */
  #followRotation({ caRotation, rows }: ClusterStatus): void {
    if (rows.length === 0) return
    const stage = caRotation?.stage
    if (stage && stage !== this.caRotation?.stage) this.log('warn', 'paused', { reason: 'ca-rotation', stage })
    if (!stage && this.caRotation) this.log('info', 'resumed', {})
    this.caRotation = caRotation
  }

  #toRenew(names: readonly string[]): string[] {
    const cluster = { now: Date.now(), controlPlanes: this.#controlPlanes().length }
    const read = this.nodes.reachable().filter(({ name, readFailure }) => names.includes(name) && !readFailure)
    return read.filter((node) => mustRenew(node, cluster)).map(({ name }) => name)
  }

  async #renew(nodes: NodeOperations, names: readonly string[]): Promise<void> {
    this.log('info', 'renewing', { nodes: names })
    this.nodes.markUnfinished(names)
    const results = await nodes
      .renew(names)
      .catch((error: unknown) =>
        names.map((name): NodeResult => ({ name, outcome: 'failed', error: asCertletError(error) })),
      )
    // A node that was held up by another's failure has no failure of its own, so it is tried again sooner, and alone.
    for (const result of results.filter(({ outcome }) => outcome !== 'not-started')) {
      const { name: node, outcome, error, certificates, restarted, warnings } = result
      this.nodes.recordRenewal(node, error, Date.now())
      this.countRenewal(error ? 'failed' : outcome)
      if (error) this.log('error', 'renewal-failed', { node, outcome, ...errorFields(error) })
      else this.log('info', outcome, { node, certificates, restarted, warnings })
    }
  }

  #controlPlanes(): string[] {
    return this.nodes.all().flatMap(({ name, controlPlane }) => (controlPlane ? name : []))
  }
}
