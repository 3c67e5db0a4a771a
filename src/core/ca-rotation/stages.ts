// The stages of a CA rotation, for the kubelets' CA and for the cluster's own.
const FORWARD_STAGES = ['publishing', 'waiting', 'reissuing', 'overlap', 'retiring'] as const
const ABORT_STAGES = ['republishing', 'reverting', 'withdrawing'] as const
export const ROTATION_STAGES = [...FORWARD_STAGES, ...ABORT_STAGES] as const
export type RotationStage = (typeof ROTATION_STAGES)[number]

/** How clients get from one CA to the other. On the last two paths the old CA is dropped at once. */
export const ROTATION_PATHS = ['cross-signed', 'bundle-first', 'expired', 'compromised'] as const
export type RotationPath = (typeof ROTATION_PATHS)[number]

/** Where a rotation stands. */
export interface RotationState {
  stage: RotationStage
  path: RotationPath
}

export type RotationEnd = 'finished' | 'aborted'

/** The CA that signs, and the one that is trusted beside it. */
export interface CaRoles {
  signs: 'from' | 'to'
  alsoTrusted?: 'from' | 'to'
}

const ROLES: Record<RotationStage, CaRoles> = {
  publishing: { signs: 'from', alsoTrusted: 'to' },
  waiting: { signs: 'from', alsoTrusted: 'to' },
  reissuing: { signs: 'to', alsoTrusted: 'from' },
  overlap: { signs: 'to', alsoTrusted: 'from' },
  retiring: { signs: 'to' },
  republishing: { signs: 'to', alsoTrusted: 'from' },
  reverting: { signs: 'from', alsoTrusted: 'to' },
  withdrawing: { signs: 'from' },
}

export const isAborting = ({ stage }: RotationState): boolean => ABORT_STAGES.some((back) => back === stage)
export const hasOverlap = ({ path }: Pick<RotationState, 'path'>): boolean =>
  path === 'cross-signed' || path === 'bundle-first'

/** Whether the new CA has yet to sign anything. */
export const isBeforeReissue = ({ stage }: RotationState): boolean => stage === 'publishing' || stage === 'waiting'

/** Without an overlap, the old CA is dropped as soon as the new one signs. */
export function rolesOf(rotation: RotationState): CaRoles {
  const roles = ROLES[rotation.stage]
  return hasOverlap(rotation) || isAborting(rotation) ? roles : { signs: roles.signs }
}
