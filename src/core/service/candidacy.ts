import { randomBytes } from 'node:crypto'
import { hostname } from 'node:os'
import { SECOND } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type Candidate, LeaderElection } from '../../lib/kube/leader-election.js'
import { errorFields } from './log.js'
import type { ServiceParts } from './serve.js'

/** Longer than an attempt at the Lease plus the pause after it. */
const QUIET_MS = 8 * SECOND
const MAX_FAILURES = 3

/** A replica's part in a leader election, with its log, its metric and its readiness. */
export class Candidacy {
  readonly identity = `${hostname()}_${randomBytes(4).toString('hex')}`
  #election: LeaderElection | undefined
  /** The election reports only failures, so a run of them counts as over after a quiet period. */
  #failures: { count: number; last?: unknown; overAt: number } = { count: 0, overAt: 0 }

  constructor(
    private readonly client: KubeClient,
    private readonly lease: Pick<Candidate, 'namespace' | 'name'>,
    private readonly parts: Pick<ServiceParts, 'log' | 'metrics'>,
  ) {
    parts.metrics.gauge('leader', 'Whether this replica holds the Lease.', () => Number(this.isLeader()))
  }

  /** Runs `work` whenever this replica leads. */
  start(annotations: Candidate['annotations'], work: (signal: AbortSignal) => Promise<void>): void {
    const { identity } = this
    const { log } = this.parts
    const onError = (error: unknown): void => {
      this.#failures = { count: this.#recentFailures() + 1, last: error, overAt: performance.now() + QUIET_MS }
      log('warn', 'lease-failed', errorFields(error))
    }
    this.#election = new LeaderElection(this.client, { ...this.lease, identity, annotations, onError }, (signal) => {
      log('info', 'leading', { identity })
      return work(signal).finally(() => log('info', 'not-leading', { identity }))
    })
  }

  isLeader(): boolean {
    return this.#election?.isLeader() === true
  }

  /** For /readyz: throws while the Lease cannot be reached. */
  check(): void {
    if (this.#recentFailures() >= MAX_FAILURES) throw this.#failures.last
  }

  describe(): object {
    return { ...this.lease, identity: this.identity, leader: this.isLeader() }
  }

  async stop(): Promise<void> {
    await this.#election?.stop()
  }

  #recentFailures(): number {
    return performance.now() < this.#failures.overAt ? this.#failures.count : 0
  }
}
