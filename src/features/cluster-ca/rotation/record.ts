// The record of a rotation, at its start and at its end.
import { firstStage } from '../../../core/ca-rotation/order.js'
import type { RotationEnd } from '../../../core/ca-rotation/stages.js'
import type { CaPair, CaRecord, ClusterRotation } from '../../cluster-certs/index.js'

/** The kubernetes CA, if the rotation replaces it. */
export const clusterPairOf = ({ cas }: Pick<ClusterRotation, 'cas'>): CaPair | undefined =>
  cas.find(({ name }) => name === 'ca')

export function newRotation(cas: CaPair[], compromised: boolean, now = new Date()): ClusterRotation {
  const path = compromised ? 'compromised' : 'cross-signed'
  return { stage: firstStage(path), path, began: now.toISOString(), cas }
}

/** The rotation becomes the last change of each of its CAs. */
export function endedRecord(record: CaRecord | undefined, rotation: ClusterRotation, ended: RotationEnd): CaRecord {
  const { rotation: _, ...rest } = record ?? { sequence: 0, changes: [] }
  const outcome =
    ended === 'finished'
      ? ({ kind: 'rotated', publishedAt: rotation.publishedAt } as const)
      : ({ kind: 'aborted' } as const)
  const others = rest.changes.filter(({ name }) => !rotation.cas.some((pair) => pair.name === name))
  const changes = rotation.cas.map((pair) => ({ ...pair, ...outcome, isComplete: true }))
  return { ...rest, ended, changes: [...others, ...changes] }
}
