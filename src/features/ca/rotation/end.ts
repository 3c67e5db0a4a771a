// The two ways in which a rotation ends: --finish and --abort.

import { noRotation } from '../../../core/ca-rotation/describe.js'
import { stageToAbort, stageToFinish } from '../../../core/ca-rotation/order.js'
import { hasOverlap, isAborting } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { InputError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { refuseOutdatedClients, requireClusterApi, signerLag } from './clients.js'
import { refuseWhileNeeded } from './dependents.js'
import { PKI_ROTATE, rotationStatus } from './describe.js'
import { type ReissueOptions, type RotationReport, RotationRun } from './run.js'
import { runKubeletCaStages } from './steps.js'

/** Retires the old CA, once nothing that certlet can check depends on it. It needs no key. */
export async function finishRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const run = new RotationRun(context, options)
  const { rotation, ended } = run.store.history
  if (!rotation) {
    if (ended === 'finished') return run.report()
    throw noRotation(PKI_ROTATE)
  }
  const stage = stageToFinish(rotation, PKI_ROTATE)
  requireClusterApi(context)
  await run.prepare()
  if (rotation.stage !== stage) {
    const lag = await signerLag(context)
    if (lag) throw lag
    await refuseWhileNeeded(context, rotation.from.certificate, PKI_ROTATE, options.force)
    if (hasOverlap(rotation)) await refuseOutdatedClients(context)
  }
  return context.dryRun ? run.plan({ ...rotation, stage }) : runKubeletCaStages(run, rotation, stage, options)
}

export async function abortRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const run = new RotationRun(context, options)
  const { rotation, ended } = run.store.history
  if (!rotation) {
    if (ended === 'aborted') return run.report()
    throw noRotation(PKI_ROTATE, 'aborted')
  }
  const stage = stageToAbort(rotation)
  if (rotation.path === 'compromised' && !isAborting(rotation) && !options.force) {
    const hint = `Continue with: ${rotationStatus(rotation).next}. If the key was not stolen after all, pass --force.`
    throw new InputError('ca-compromised', 'an abort would make clients trust a CA that was declared compromised', hint)
  }
  requireClusterApi(context)
  if (stage !== 'withdrawing') refuseExpiredOldCa(rotation)
  await run.prepare()
  if (stage !== 'withdrawing') run.store.requireKey(rotation.from.certificate, options.caKeyFile, '--ca-key-file')
  return context.dryRun ? run.plan({ ...rotation, stage }) : runKubeletCaStages(run, rotation, stage, options)
}

function refuseExpiredOldCa(rotation: Rotation): void {
  const { notAfter } = rotation.from.certificate
  if (notAfter > new Date()) return
  const onward = isAborting(rotation) ? 'certlet pki rotate --compromised' : rotationStatus(rotation).next
  throw new InputError('ca-expired', `the old CA expired on ${day(notAfter)}`, `The only way is forward: ${onward}`)
}
