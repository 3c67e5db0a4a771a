// What the rollouts of a renewal and of a rollback share.
import type { Context } from '../../../core/context/context.js'
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import { type Job, type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import type { Member } from '../access/member.js'
import type { Targets } from '../access/select.js'
import type { Activation } from './plan.js'

/** Changes control planes one after the other, and stops at the first that fails. */
export async function oneAtATime(
  context: Context,
  plans: readonly { member: Member; activation: Activation }[],
  options: RolloutOptions,
  work: Job['work'],
): Promise<RunReport> {
  const limits = { ...options, settleMs: settlingFor(plans, options), maxUnavailable: { nodes: 1 }, maxFailures: 0 }
  const specs = plans.map(({ member }) => member.spec)
  const report = await rollOut(context, specs, limits, { work })
  return { ...report, stopped: report.stopped === 'failures' ? 'control-plane' : report.stopped }
}

/** The scheduler and the controller manager are proven by their health. Only a kubelet needs time to settle. */
export function settlingFor(plans: readonly { activation: Activation }[], { settleMs }: RolloutOptions): number {
  return plans.some(({ activation }) => activation.restarts.includes('kubelet')) ? settleMs : 0
}

export const notStarted = (workers: Targets['workers']): NodeResult[] =>
  workers.map(({ spec }) => ({ name: spec.name, outcome: 'not-started' }))

export function unreachedResults({ unreachable, unseen }: Pick<Targets, 'unreachable' | 'unseen'>): NodeResult[] {
  const all = [...unreachable.map(({ spec, error }) => ({ name: spec.name, error })), ...unseen]
  return all.map(({ name, error }) => ({ name, outcome: 'failed', error }))
}
