import type { Context } from '../../../core/context/context.js'
import { hasOverlap, isAborting, type Rotation, type RotationStage } from '../../../core/folder/ca-rotation.js'
import { InputError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { refuseOutdatedClients, requireClusterApi } from './clients.js'
import { refuseWhileNeeded } from './dependents.js'
import { isBeforeReissue, keyLocationNotices, noRotation, rotationStatus } from './describe.js'
import type { ReissueOptions } from './rollouts.js'
import { refuseUntilNodesHaveCa } from './self-renewing.js'
import { type RotationReport, RotationSteps } from './steps.js'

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
