// What `setup` and `setup --undo` share: a plan is a list of steps, each an existing operation.
import { runReport } from '../../core/cli/results.js'
import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { RunReport } from '../../core/rollout/result.js'
import { namesOf } from '../../lib/collections.js'
import { CertletError, interruptedError } from '../../lib/errors.js'
import type { ClusterPlan } from '../../lib/kube/plan.js'
import { listed } from '../../lib/text.js'

export interface Step {
  /** Stable, for --json. */
  id: string
  /** One short line in the imperative. */
  title: string
  /** What the operator should know before agreeing. */
  details: string[]
  /** Single changes, which only --verbose and --json show. */
  changes?: string[]
  /** Gets a new Context, which sees what earlier steps did. It throws if it fails, and may return notices. */
  apply(context: Context): Promise<string[] | undefined>
}

export interface Plan {
  api: ClusterApi
  /** Only those that would change something. */
  steps: Step[]
  /** Plain lines below the steps. */
  notes?: string[]
  /** Shown last, such as an outage of the API. */
  warnings: string[]
  /** The result, once every step is done. */
  done: string
  /** The result if there is no step. */
  nothingToDo: string
  /** The lines after either result. */
  closing: string[]
}

/** A step that only changes API objects, or none if they need no change. It is planned again when its turn comes. */
export async function apiStep(
  context: Context,
  heading: Pick<Step, 'id' | 'title' | 'details'>,
  plan: (api: ClusterApi, context: Context) => Promise<ClusterPlan>,
  warn = (notice: string): unknown => context.progress.warn(notice),
): Promise<Step[]> {
  const { steps, notices } = await plan(await apiOf(context), context)
  if (steps.length === 0) {
    for (const notice of notices) warn(notice)
    return []
  }
  const apply = async (later: Context) => applyPlan(later, await plan(await apiOf(later), later))
  return [{ ...heading, changes: steps.map(({ title }) => title), apply }]
}

export const apiOf = async ({ cluster }: Context): Promise<ClusterApi> => cluster.api ?? cluster.connect()

/** Returns the plan's notices. */
export async function applyPlan({ progress, interrupt }: Context, { steps, notices }: ClusterPlan): Promise<string[]> {
  for (const step of steps) {
    if (interrupt.aborted) throw interruptedError()
    progress.step('cluster', step.title)
    await step.apply().finally(() => progress.finish('cluster'))
  }
  return notices
}

/** Ends a step whose rollout missed a node. The rollout has shown each node's own error. */
export function requireComplete(report: RunReport): void {
  if (!runReport(report, false).failed) return
  const failed = namesOf(report.nodes.filter(({ error }) => error))
  if (report.stopped === 'interrupted' || failed.length === 0) throw interruptedError()
  const hint = 'Fix that, and run this again: it continues with what is left.'
  throw new CertletError('nodes-failed', `this step failed on ${listed(failed)}`, hint)
}
