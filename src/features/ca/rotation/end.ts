// The two ways in which a rotation ends: --finish and --abort.

import { hasOverlap, isAborting, isBeforeReissue, type RotationStage } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { refuseOutdatedClients, requireClusterApi, signerLag } from './clients.js'
import { refuseUntilNodesHaveCa, refuseWhileNeeded } from './dependents.js'
import { keyLocationNotices, noRotation, rotationStatus } from './describe.js'
import { type ReissueOptions, type RotationReport, RotationSteps } from './steps.js'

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

/** A rotation in reverse: trust the old CA, reissue from it, then drop the new one. */
export async function abortRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const steps = new RotationSteps(context, options)
  const { store } = steps
  const { rotation: found, ended } = store.history
  if (!found) {
    if (ended === 'aborted') return steps.report()
    throw noRotation('To undo a finished one, rotate again.')
  }
  const first = firstAbortStage(found)
  if (found.path === 'compromised' && !isAborting(found) && !options.force) {
    const hint = `Continue with: ${rotationStatus(found).next}. If the key was not stolen after all, pass --force.`
    throw new InputError('ca-compromised', 'an abort would make clients trust a CA that was declared compromised', hint)
  }
  requireClusterApi(context)
  if (first !== 'withdrawing') refuseExpiredOldCa(found)
  await steps.prepare()
  if (first !== 'withdrawing') store.requireKey(found.from.certificate, options.caKeyFile, '--ca-key-file')
  if (context.dryRun) return steps.plan({ ...found, stage: first })

  let rotation = await store.enter(found, first)
  if (rotation.stage === 'republishing') {
    await steps.widenTrust()
    if (steps.stopped) return steps.report()
    // No cross-certificate leads from the new CA to the old one.
    if (!options.force) refuseUntilNodesHaveCa(context.folder, rotation.from.certificate)
    if (!options.force) await refuseOutdatedClients(context)
    rotation = await store.enter(rotation, 'reverting')
  }
  if (rotation.stage === 'reverting') {
    if (!(await steps.reissue(options.caKeyFile)) || steps.interrupted) return steps.report()
    await refuseWhileNeeded(context, rotation.to.certificate, 'certlet pki rotate --abort', options.force)
    rotation = await store.enter(rotation, 'withdrawing')
  }
  if (await steps.narrowTrust(rotation)) await store.end('aborted')
  steps.notices.push(...keyLocationNotices(context.folder.dir, 'abandoned', rotation.to))
  if (rotation.toChain.length > 0) {
    steps.notices.push('The cross-certificate cannot be revoked, so protect the abandoned key like the one in use.')
  }
  return steps.report()
}

function firstAbortStage(rotation: Rotation): RotationStage {
  if (isAborting(rotation)) return rotation.stage
  if (isBeforeReissue(rotation)) return 'withdrawing'
  return rotation.stage === 'retiring' || !hasOverlap(rotation) ? 'republishing' : 'reverting'
}

function refuseExpiredOldCa(rotation: Rotation): void {
  const { notAfter } = rotation.from.certificate
  if (notAfter > new Date()) return
  const onward = isAborting(rotation) ? 'certlet pki rotate --compromised' : rotationStatus(rotation).next
  throw new InputError('ca-expired', `the old CA expired on ${day(notAfter)}`, `The only way is forward: ${onward}`)
}
