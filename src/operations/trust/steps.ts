import type { Run } from '../run.js'
import type { ClusterStep } from './clients.js'
import { interrupted } from './control-planes.js'

export type StepResult = Pick<ClusterStep, 'title' | 'diff'>

const CLUSTER = 'cluster'

/** Makes the changes that go through the API, in order. A dry run only lists them. */
export async function takeSteps({ options }: Run, steps: readonly ClusterStep[]): Promise<StepResult[]> {
  const { progress, readOnly, interrupt } = options
  progress.begin(steps.length)
  for (const step of readOnly ? [] : steps) {
    if (interrupt.aborted) throw interrupted()
    progress.step(CLUSTER, step.title)
    await step.apply().finally(() => progress.finish(CLUSTER))
  }
  return steps.map(({ title, diff }) => ({ title, diff }))
}
