import { describeStage } from '../../../core/ca-rotation/describe.js'
import type { ClusterRotation } from './record.js'
import { CA_WORDS } from './words.js'

export const CA_ROTATE = 'certlet cluster ca rotate'

/** A worker that is off does not keep a rotation from this stage. */
const OVERLAP = 'the new CA signs, and logins from the old one still work'

/** For text and JSON. `next` continues the rotation; `accessFlags` are from `accessFlagsOf`. */
export function clusterRotationStatus(rotation: ClusterRotation, accessFlags = '') {
  const { stage, path, began } = rotation
  const { detail, next } = describeStage(rotation, CA_ROTATE)
  const cas = rotation.cas.map(({ name, from, to }) => ({ name: CA_WORDS[name], from: from.subject, to: to.subject }))
  return { stage, path, began, cas, detail: stage === 'overlap' ? OVERLAP : detail, next: next + accessFlags }
}
