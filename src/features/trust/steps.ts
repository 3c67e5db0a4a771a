import type { Context } from '../../core/context/context.js'
import { interrupted } from './api-server/control-planes.js'
import type { ClusterStep } from './objects/plan.js'

export type StepResult = Pick<ClusterStep, 'title' | 'diff'>

const CLUSTER = 'cluster'

/** Makes the changes that go through the API, in order. A dry run only lists them. */
export async function applySteps(context: Context, steps: readonly ClusterStep[]): Promise<StepResult[]> {
  const { progress, dryRun, interrupt } = context
  progress.begin(steps.length)
  for (const step of dryRun ? [] : steps) {
    if (interrupt.aborted) throw interrupted()
    progress.step(CLUSTER, step.title)
    await step.apply().finally(() => progress.finish(CLUSTER))
  }
  return steps.map(({ title, diff }) => ({ title, diff }))
}
