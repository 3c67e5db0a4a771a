import type { Context } from '../../../core/context/context.js'
import { hasOverlap, isAborting, type Rotation } from '../../../core/folder/ca-rotation.js'
import { isManagedByCertlet, usesSigner } from '../../../core/folder/managers.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import { type Selection, selectNodes } from '../../../core/rollout/select.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import { day, listed, printable } from '../../../lib/text.js'
import { describeKey } from '../../../lib/x509/keys.js'
import { laggingClients, refuseLaggingClients, requireCluster } from './clients.js'
import { namesOf, type ReissueOptions, refuseWhileNeeded, survey } from './dependents.js'
import { forewarning, rotationStatus, whereKept, whyNoCrossCertificate } from './describe.js'
import { retire } from './finish.js'
import { makeSuccessor, type SuccessorOptions } from './new-ca.js'
import { isStillToRenew, refuseWhileLacking, renewalInstructions } from './self-renewing.js'
import { type RotationReport, Stages } from './steps.js'

export interface CaRotateOptions extends ReissueOptions, SuccessorOptions {
  /** The operator's word that the clients which certlet cannot see have the bundle. */
  clientsReady: boolean
  /** Go on with a rotation, but begin none. */
  resume: boolean
}

const CLIENTS_UNCHANGED =
  'Clients still trust the old CA alone, and reject the nodes that have changed. To move them now: certlet trust apply --force'

/** Begins a rotation, or goes on with the one under way, as far as it can without the operator's word. */
export async function rotateCa(context: Context, options: CaRotateOptions): Promise<RotationReport> {
  const stages = new Stages(context, options)
  const { course } = stages
  if (context.folder.nodes.length > 0 || options.names.length > 0) {
    await context.connections.refuseSharedTargets(selectNodes(context.folder, options))
  }
  await course.catchUp()
  await stages.refuseOlderCheckout()
  const found = course.history.rotation
  // Whichever key was stolen, a rotation under way trusts it.
  const overtaken = options.compromised && found && (found.path !== 'compromised' || isAborting(found))
  if (found && !overtaken) return goOn(stages, found, options)

  if (options.resume || options.clientsReady) {
    throw new InputError('no-rotation', 'no CA rotation is under way', 'Begin one with: certlet pki rotate')
  }
  const { rotation, saveKey } = await makeSuccessor(context, course.history, options)
  if (hasOverlap(rotation)) requireCluster(context)
  refuseNoRestart(rotation, options)
  const warning = forewarning(rotation)
  if (warning) context.progress.warn(warning)
  if (context.dryRun) return preview(stages, rotation, options, describeNewCa(rotation, options))
  await course.begin(rotation, saveKey)
  return goOn(stages, rotation, options)
}

async function goOn(stages: Stages, found: Rotation, options: CaRotateOptions): Promise<RotationReport> {
  const { context, course, notices } = stages
  const keyFile = options.newKeyFile ?? options.caKeyFile
  let rotation = found
  if (isAborting(rotation)) {
    throw new InputError('rotation-aborting', 'an abort is under way', `Complete it: ${rotationStatus(rotation).next}`)
  }
  refuseNoRestart(rotation, options)
  const cleared = rotation.stage === 'waiting' && options.clientsReady
  if (cleared) refuseWhileLacking(context, rotation.to.certificate)
  if (cleared) await refuseLaggingClients(context)
  if (context.dryRun) return preview(stages, cleared ? { ...rotation, stage: 'reissuing' } : rotation, options)
  if (rotation.stage === 'retiring') return retire(stages, rotation)
  if (options.newKeyFile) {
    notices.push(`The new CA's key is in ${printable(options.newKeyFile)}. Once it signs, give that as --ca-key-file.`)
  }

  if (rotation.stage === 'publishing' || (rotation.stage === 'waiting' && !cleared)) {
    requireCluster(context)
    await stages.widenTrust()
    if (stages.stopped) return stages.report()
    if (rotation.path === 'bundle-first') {
      await course.enter(rotation, 'waiting')
      notices.push(
        `There is no cross-certificate, because ${whyNoCrossCertificate(rotation)}. Give pki/kubelet-ca.crt to every client that verifies kubelets before you go on.`,
        ...whereKept(context.folder.dir, 'new', rotation.to),
      )
      return stages.report()
    }
  }

  course.requireKey(rotation.to.certificate, keyFile, '--new-key-file')
  if (rotation.stage !== 'overlap') rotation = await course.enter(rotation, 'reissuing')
  const complete = await stages.reissue(keyFile)
  context.folder.state.refresh()
  const stillToRenew = context.folder.nodes.filter((spec) => isStillToRenew(context, spec))
  const signed = stages.interrupted
    ? []
    : (await survey(context, rotation.from.certificate, context.folder.nodes.filter(usesSigner))).dependent
  notices.push(
    ...renewalInstructions(context, [...stillToRenew, ...signed], rotation.to.certificate, hasOverlap(rotation)),
  )
  if (stages.stopped && !hasOverlap(rotation)) notices.push(CLIENTS_UNCHANGED)
  if (stages.stopped) return stages.report()
  if (!hasOverlap(rotation)) return dropAtOnce(stages, rotation, complete, options)
  const resumed = found.stage === 'reissuing' || found.stage === 'overlap'
  if (resumed && context.cluster.api && (await laggingClients(context)).length > 0) await stages.updateClients(true)
  notices.push(...whereKept(context.folder.dir, 'old', rotation.from))
  if (complete) await course.enter(rotation, 'overlap')
  if (rotation.path === 'cross-signed') {
    notices.push(
      `A client with only the old CA works until --finish and the next renewal, or ${day(rotation.from.certificate.notAfter)} at the latest. Give it pki/kubelet-ca.crt.`,
    )
  }
  return stages.report()
}

async function dropAtOnce(
  stages: Stages,
  rotation: Rotation,
  complete: boolean,
  { names, role }: Selection,
): Promise<RotationReport> {
  const old = rotation.from.certificate
  // A half-done upgrade holds back a restart without being a failure.
  const dependent = complete ? (await survey(stages.context, old)).dependent : undefined
  if (dependent?.length === 0) return retire(stages, rotation)
  // The nodes that did change are rejected until the clients follow.
  if (names.length === 0 && role === undefined) await stages.updateClients(true)
  if (dependent?.some(isManagedByCertlet)) await refuseWhileNeeded(stages.context, old, 'certlet pki rotate --force')
  return stages.report()
}

function refuseNoRestart(rotation: Rotation, { restart }: CaRotateOptions): void {
  if (restart || hasOverlap(rotation)) return
  throw new InputError('usage', `--no-restart would leave kubelets on the ${rotation.path} CA`, 'Leave it out.')
}

function describeNewCa({ to, path }: Rotation, { newKeyFile }: CaRotateOptions): string {
  const { publicKey, notAfter } = to.certificate
  const place = newKeyFile ? printable(newKeyFile) : 'pki/'
  return `make a new CA (${describeKey(publicKey)}, until ${day(notAfter)}) with its key in ${place}; the path is ${path}`
}

async function preview(
  stages: Stages,
  rotation: Rotation,
  { restart }: CaRotateOptions,
  ...first: string[]
): Promise<RotationReport> {
  const { context } = stages
  const refused: string[] = []
  const { dependent, unreachable } = await survey(
    context,
    rotation.from.certificate,
    context.folder.nodes,
    (node, facts) => {
      try {
        refuseUnmanageable(facts, node.settings)
        if (restart) refuseUnrestartable(facts)
      } catch (error) {
        refused.push(`${node.spec.name} would be refused: ${messageOf(error)}`)
      }
    },
  )
  if (dependent.length > 0) stages.notices.push(`On the old CA: ${listed(namesOf(dependent), 20)}.`)
  stages.notices.push(...unreachable.map(({ spec, error }) => `${spec.name} cannot be examined: ${error.message}`))
  stages.notices.push(
    ...refused.sort(),
    ...renewalInstructions(context, dependent, rotation.to.certificate, hasOverlap(rotation)),
  )
  const failed = refused.length > 0 || unreachable.some(({ spec }) => isManagedByCertlet(spec))
  return { ...stages.plan(rotation, ...first), failed }
}
