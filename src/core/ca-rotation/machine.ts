// Takes a rotation through its stages. A stage is recorded before its work begins, so a killed run can be repeated.
import { awaitsOperator, isEnd, stageAfter, workOf } from './order.js'
import type { RotationEnd, RotationStage, RotationState } from './stages.js'

/** What differs between kinds of CA. Each stage's work returns whether the next stage may begin. */
export interface RotationSteps<Rotation extends RotationState> {
  readonly interrupted: boolean
  /** Records the stage. It throws, and records nothing, if the stage would break something. */
  enter(rotation: Rotation, stage: RotationStage): Promise<Rotation>
  end(rotation: Rotation, ended: RotationEnd): Promise<void>
  /** Makes everyone trust both CAs. */
  widenTrust(rotation: Rotation): Promise<boolean>
  /** Gives everyone certificates from the CA that signs. */
  reissue(rotation: Rotation): Promise<boolean>
  /** Makes everyone trust only the CA that signs. */
  narrowTrust(rotation: Rotation): Promise<boolean>
}

/** Runs from the stage `first` until the rotation ends, needs the operator, or cannot go on. */
export async function runStages<Rotation extends RotationState>(
  steps: RotationSteps<Rotation>,
  found: Rotation,
  first: RotationStage,
): Promise<void> {
  if (steps.interrupted) return
  const rotation = first === found.stage ? found : await steps.enter(found, first)
  if (awaitsOperator(first) && first !== found.stage) return
  if (!(await steps[workOf(first)](rotation))) return
  const next = stageAfter(rotation)
  if (isEnd(next)) await steps.end(rotation, next)
  else if (next !== first) await runStages(steps, rotation, next)
}
