import type { Context } from '../../../core/context/context.js'
import { hasOverlap, isAborting, type Rotation, type RotationStage } from '../../../core/folder/ca-rotation.js'
import { InputError } from '../../../lib/errors.js'
import { day } from '../../../lib/text.js'
import { refuseLaggingClients, requireCluster } from './clients.js'
import { type ReissueOptions, refuseWhileNeeded } from './dependents.js'
import { rotationStatus, whereKept } from './describe.js'
import { refuseWhileLacking } from './self-renewing.js'
import { type RotationReport, Stages } from './steps.js'

/** Goes back to the old CA by the same steps as led away from it: trust it, reissue from it, drop the other. */
export async function abortRotation(context: Context, options: ReissueOptions): Promise<RotationReport> {
  const stages = new Stages(context, options)
  const { course } = stages
  const { rotation: found, ended } = course.history
  if (!found) {
    if (ended === 'aborted') return stages.report()
    throw new InputError('no-rotation', 'no CA rotation is under way', 'A finished one is undone by rotating again.')
  }
  const first = firstStageBack(found)
  if (found.path === 'compromised' && !isAborting(found) && !options.force) throw stolen(found)
  requireCluster(context)
  if (first !== 'withdrawing') refuseDeadEnd(found)
  await course.catchUp()
  await stages.refuseOlderCheckout()
  if (first !== 'withdrawing') course.requireKey(found.from.certificate, options.caKeyFile, '--ca-key-file')
  if (context.dryRun) return stages.plan({ ...found, stage: first })

  let rotation = await course.enter(found, first)
  if (rotation.stage === 'republishing') {
    await stages.widenTrust()
    if (stages.stopped) return stages.report()
    // No cross-certificate leads from the new CA to the old one.
    if (!options.force) refuseWhileLacking(context, rotation.from.certificate)
    if (!options.force) await refuseLaggingClients(context)
    rotation = await course.enter(rotation, 'reverting')
  }
  if (rotation.stage === 'reverting') {
    if (!(await stages.reissue(options.caKeyFile)) || stages.interrupted) return stages.report()
    await refuseWhileNeeded(context, rotation.to.certificate, 'certlet pki rotate --abort', options.force)
    rotation = await course.enter(rotation, 'withdrawing')
  }
  if (await stages.narrowTrust(rotation)) await course.end('aborted')
  stages.notices.push(...whereKept(context.folder.dir, 'abandoned', rotation.to))
  if (rotation.toChain.length > 0) {
    stages.notices.push('The cross-certificate cannot be revoked, so guard the abandoned key as you do the one in use.')
  }
  return stages.report()
}

function firstStageBack(rotation: Rotation): RotationStage {
  if (isAborting(rotation)) return rotation.stage
  // The new CA has signed nothing yet.
  if (rotation.stage === 'publishing' || rotation.stage === 'waiting') return 'withdrawing'
  return rotation.stage === 'retiring' || !hasOverlap(rotation) ? 'republishing' : 'reverting'
}

function stolen(rotation: Rotation): InputError {
  const hint = `Go on with: ${rotationStatus(rotation).next}. If the key was not stolen after all, pass --force.`
  return new InputError('ca-compromised', 'an abort would have clients trust a CA that was declared compromised', hint)
}

function refuseDeadEnd(rotation: Rotation): void {
  const { notAfter } = rotation.from.certificate
  if (notAfter > new Date()) return
  const onward = isAborting(rotation) ? 'certlet pki rotate --compromised' : rotationStatus(rotation).next
  throw new InputError('ca-expired', `the old CA expired on ${day(notAfter)}`, `The only way is forward: ${onward}`)
}
