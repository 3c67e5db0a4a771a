import type { Context } from '../../../core/context/context.js'
import { hasOverlap, isAborting, type Rotation } from '../../../core/folder/ca-rotation.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { refuseLaggingClients, requireCluster } from './clients.js'
import { type ReissueOptions, refuseWhileNeeded } from './dependents.js'
import { rotationStatus, whereKept } from './describe.js'
import { refuseLaggingSigner } from './signer.js'
import { type RotationReport, Stages } from './steps.js'

/** Retires the old CA, once nothing that certlet can see rests on it. It needs no key. */
export async function finishRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const stages = new Stages(context, options)
  const { rotation, ended } = stages.course.history
  if (!rotation) {
    if (ended === 'finished') return stages.report()
    throw new InputError('no-rotation', 'no CA rotation is under way', 'Begin one with: certlet pki rotate')
  }
  if (isAborting(rotation) || rotation.stage === 'publishing' || rotation.stage === 'waiting') {
    const { detail, next } = rotationStatus(rotation)
    throw new CertletError('ca-still-needed', `the old CA cannot be retired yet: ${detail}`, `Go on with: ${next}`)
  }
  requireCluster(context)
  await stages.course.catchUp()
  await stages.refuseOlderCheckout()
  if (rotation.stage !== 'retiring') {
    await refuseLaggingSigner(context)
    await refuseWhileNeeded(context, rotation.from.certificate, 'certlet pki rotate', options.force)
    if (hasOverlap(rotation)) await refuseLaggingClients(context)
  }
  return context.dryRun ? stages.plan({ ...rotation, stage: 'retiring' }) : retire(stages, rotation)
}

export async function retire(stages: Stages, rotation: Rotation): Promise<RotationReport> {
  if (stages.interrupted) return stages.report()
  await stages.course.enter(rotation, 'retiring')
  if (await stages.narrowTrust(rotation)) await stages.course.end('finished')
  stages.notices.push(
    ...whereKept(stages.context.folder.dir, 'old', rotation.from),
    'A client that certlet does not manage believes the old CA until it is given the new pki/kubelet-ca.crt.',
  )
  return stages.report()
}
