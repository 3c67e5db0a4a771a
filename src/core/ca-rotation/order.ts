// The order of a rotation's stages, and the stage at which each command takes it up.
import { CertletError, InputError } from '../../lib/errors.js'
import { describeStage } from './describe.js'
import {
  hasOverlap,
  isAborting,
  isBeforeReissue,
  type RotationEnd,
  type RotationPath,
  type RotationStage,
  type RotationState,
} from './stages.js'

/** What a stage does. Each can be repeated. */
export type StageWork = 'widenTrust' | 'reissue' | 'narrowTrust'

const ORDER: Record<RotationStage, { work: StageWork; next: RotationStage | RotationEnd }> = {
  publishing: { work: 'widenTrust', next: 'reissuing' },
  waiting: { work: 'widenTrust', next: 'waiting' },
  reissuing: { work: 'reissue', next: 'overlap' },
  overlap: { work: 'reissue', next: 'overlap' },
  retiring: { work: 'narrowTrust', next: 'finished' },
  republishing: { work: 'widenTrust', next: 'reverting' },
  reverting: { work: 'reissue', next: 'withdrawing' },
  withdrawing: { work: 'narrowTrust', next: 'aborted' },
}

export const workOf = (stage: RotationStage): StageWork => ORDER[stage].work

export function stageAfter(rotation: RotationState): RotationStage | RotationEnd {
  const { stage, path } = rotation
  if (stage === 'publishing' && path === 'bundle-first') return 'waiting'
  if (stage === 'reissuing' && !hasOverlap(rotation)) return 'retiring'
  return ORDER[stage].next
}

export const isEnd = (next: RotationStage | RotationEnd): next is RotationEnd =>
  next === 'finished' || next === 'aborted'

/** Only the operator's next command leads out of these stages. */
export const awaitsOperator = (stage: RotationStage): boolean => ORDER[stage].next === stage

/** The stages whose work one run does, if nothing fails. */
export function stagesAhead(rotation: RotationState): RotationStage[] {
  const next = stageAfter(rotation)
  const rest = isEnd(next) || awaitsOperator(next) ? [] : stagesAhead({ ...rotation, stage: next })
  return [rotation.stage, ...rest]
}

export const firstStage = (path: RotationPath): RotationStage => (hasOverlap({ path }) ? 'publishing' : 'reissuing')

/** A rotation under way trusts both of its CAs, so --compromised starts over, whichever key was stolen. */
export const mustStartOver = (found: RotationState, { compromised }: { compromised: boolean }): boolean =>
  compromised && (found.path !== 'compromised' || isAborting(found))

export function stageToContinue(rotation: RotationState, command: string, clientsReady = false): RotationStage {
  if (isAborting(rotation)) {
    const hint = `Complete it: ${describeStage(rotation, command).next}`
    throw new InputError('rotation-aborting', 'an abort is under way', hint)
  }
  return rotation.stage === 'waiting' && clientsReady ? 'reissuing' : rotation.stage
}

export function stageToFinish(rotation: RotationState, command: string): RotationStage {
  if (!isAborting(rotation) && !isBeforeReissue(rotation)) return 'retiring'
  const { detail, next } = describeStage(rotation, command)
  throw new CertletError('ca-still-needed', `the old CA cannot be retired yet: ${detail}`, `Continue with: ${next}`)
}

/** A rotation in reverse: trust the old CA, reissue from it, then drop the new one. It skips what was never done. */
export function stageToAbort(rotation: RotationState): RotationStage {
  if (isAborting(rotation)) return rotation.stage
  if (isBeforeReissue(rotation)) return 'withdrawing'
  return rotation.stage === 'retiring' || !hasOverlap(rotation) ? 'republishing' : 'reverting'
}
