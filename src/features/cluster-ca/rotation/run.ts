// One run of cluster ca rotate: its record on the control planes, its passes over the nodes, and what it will report.
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import type { RolloutOptions } from '../../../core/rollout/roll-out.js'
import { namesOf } from '../../../lib/collections.js'
import {
  bringToTargets,
  CA_ROTATE,
  type CaName,
  type CaRecord,
  type CaTarget,
  type ClusterContext,
  type ClusterRotation,
  type ControlPlanes,
  caRecordOf,
  type Dependent,
  targetsOf,
  writeCaRecord,
} from '../../cluster-certs/index.js'
import { areControlPlanesDone, isMissed } from '../pass-result.js'
import type { AccessToReview } from '../published/review.js'

export interface RotateOptions extends RolloutOptions {
  /** From --ca. */
  names: readonly CaName[]
  lifetimeMs: number
  compromised: boolean
  force: boolean
}

/** What a pass has achieved. */
export interface Pass {
  /** Every control plane is at the targets, and nothing stopped the rollout. */
  canGoOn: boolean
  /** The workers that are not at the targets. */
  missed: string[]
}

export class RotationRun {
  readonly notices = new Set<string>()
  /** What kept the old CA, or in an abort the new one, from being dropped. */
  dependents: Dependent[] = []
  /** They know only the old CA. */
  stalePods: string[] = []
  review: AccessToReview[] = []
  readonly #nodes = new Map<string, NodeResult>()
  #stopped: RunReport['stopped']

  constructor(
    readonly context: ClusterContext,
    readonly controlPlanes: ControlPlanes,
    readonly options: RotateOptions,
  ) {}

  /** For the operator to run next, with the flags that reach these nodes. */
  get command(): string {
    return CA_ROTATE + (this.context.accessFlags ?? '')
  }

  get record(): CaRecord | undefined {
    return caRecordOf(this.controlPlanes.members)
  }

  get rollout(): RunReport {
    const nodes = [...this.#nodes.values()].filter(({ error }) => error || !this.context.dryRun)
    return { nodes, stopped: this.#stopped, resumable: false }
  }

  notice(...notices: string[]): void {
    for (const notice of notices) this.notices.add(notice)
  }

  announce(doing: string): void {
    this.context.progress.heading?.(doing)
  }

  async save(rotation: ClusterRotation): Promise<ClusterRotation> {
    const { ended: _, ...record } = this.record ?? { changes: [] }
    await writeCaRecord(this.controlPlanes.members, { ...record, rotation })
    return rotation
  }

  /** Brings the control planes to `targets`, and then the workers unless `role` is given. */
  async pass(role?: 'control-plane', targets: readonly CaTarget[] = targetsOf(this.record)): Promise<Pass> {
    const { context, controlPlanes, options } = this
    const report = await bringToTargets(context, controlPlanes, { ...options, targets, role })
    const { error, notices, nodes, stopped } = report
    for (const result of nodes) this.#nodes.set(result.name, merged(this.#nodes.get(result.name), result))
    this.#stopped = stopped
    this.notice(...notices)
    if (error) throw error
    const canGoOn = !stopped && !context.interrupt.aborted && (await areControlPlanesDone(controlPlanes, report))
    return { canGoOn, missed: namesOf(nodes.filter(isMissed)) }
  }
}

/** A node is reported once, with all that the passes did to it. The last one says whether it has failed. */
export function merged(earlier: NodeResult | undefined, later: NodeResult): NodeResult {
  if (!earlier) return later
  const certificates = [...(earlier.certificates ?? []), ...(later.certificates ?? [])]
  const keepsOutcome =
    !isMissed(earlier) && !isMissed(later) && (later.outcome === 'skipped' || earlier.outcome === 'renewed')
  return {
    ...(keepsOutcome ? earlier : later),
    certificates: [...new Map(certificates.map((one) => [one.name, one])).values()],
    restarted: [...new Set([...(earlier.restarted ?? []), ...(later.restarted ?? [])])],
  }
}
