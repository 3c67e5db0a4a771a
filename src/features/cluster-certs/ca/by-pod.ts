// A pod runs on whichever machine holds the Node's login, so by pod a thief's machine cannot be told from the node.
import { isAborting, type RotationState } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { CaName } from '../model.js'

export const USE_SSH =
  'Use SSH: name a control plane, as in --control-plane ops@cp-1, and leave out --via pod. ' +
  'Nodes that a folder records by pod then get that login too.'

type Rotation = RotationState & { cas: readonly { name: CaName }[]; acceptsPods?: boolean | undefined }

export const namesReachedByPod = (
  { connections }: Pick<Context, 'connections'>,
  nodes: readonly { spec: NodeSpec }[],
): string[] => nodes.filter(({ spec }) => connections.usesPod(spec)).map(({ spec }) => spec.name)

/** Undefined if these nodes may be changed by pod. An abort keeps the old logins, so it gives a thief nothing. */
export function objectionToPods(rotation: Rotation | undefined, byPod: readonly string[]): InputError | undefined {
  if (!rotation || rotation.acceptsPods || isAborting(rotation) || byPod.length === 0) return undefined
  if (!rotation.cas.some(({ name }) => name === 'ca')) return undefined
  return new InputError(
    'reissue-by-pod',
    `certlet reaches ${listed(byPod, 3)} by pod, so whoever has stolen such a node's login would get one from the new CA`,
    `${USE_SSH} If no node's login has leaked, accept pods with: certlet cluster ca rotate --force`,
  )
}
