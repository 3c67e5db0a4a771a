import type { Context } from '../../../core/context/context.js'
import { hasOverlap, isAborting, type Rotation } from '../../../core/folder/ca-rotation.js'
import { CertletError } from '../../../lib/errors.js'
import { refuseOutdatedClients, requireClusterApi } from './clients.js'
import { refuseWhileNeeded } from './dependents.js'
import { isBeforeReissue, keyLocationNotices, noRotation, rotationStatus } from './describe.js'
import type { ReissueOptions } from './rollouts.js'
import { signerLag } from './signer.js'
import { type RotationReport, RotationSteps } from './steps.js'

/** Retires the old CA, once nothing that certlet can check depends on it. It needs no key. */
export async function finishRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const steps = new RotationSteps(context, options)
  const { rotation, ended } = steps.store.history
  if (!rotation) {
    if (ended === 'finished') return steps.report()
    throw noRotation()
  }
  if (isAborting(rotation) || isBeforeReissue(rotation)) {
    const { detail, next } = rotationStatus(rotation)
    throw new CertletError('ca-still-needed', `the old CA cannot be retired yet: ${detail}`, `Continue with: ${next}`)
  }
  requireClusterApi(context)
  await steps.prepare()
  if (rotation.stage !== 'retiring') {
    const lag = await signerLag(context)
    if (lag) throw lag
    await refuseWhileNeeded(context, rotation.from.certificate, 'certlet pki rotate', options.force)
    if (hasOverlap(rotation)) await refuseOutdatedClients(context)
  }
  return context.dryRun ? steps.plan({ ...rotation, stage: 'retiring' }) : retire(steps, rotation)
}

export async function retire(steps: RotationSteps, rotation: Rotation): Promise<RotationReport> {
  if (steps.interrupted) return steps.report()
  await steps.store.enter(rotation, 'retiring')
  if (await steps.narrowTrust(rotation)) await steps.store.end('finished')
  steps.notices.push(
    ...keyLocationNotices(steps.context.folder.dir, 'old', rotation.from),
    'A client that certlet does not manage trusts the old CA until you give it the new pki/kubelet-ca.crt.',
  )
  return steps.report()
}
