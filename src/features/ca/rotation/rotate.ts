import { hasOverlap, isAborting } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { isManagedByCertlet, usesSigner } from '../../../core/folder/managers.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { type Selection, selectNodes } from '../../../core/rollout/select.js'
import { namesOf } from '../../../lib/collections.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import { day, listed, printable } from '../../../lib/text.js'
import { describeKey } from '../../../lib/x509/keys.js'
import { outdatedClients, refuseOutdatedClients, requireClusterApi } from './clients.js'
import {
  findDependents,
  isStillToRenew,
  refuseUntilNodesHaveCa,
  refuseWhileNeeded,
  renewalInstructions,
} from './dependents.js'
import { keyLocationNotices, noRotation, outageWarning, rotationStatus, whyNoCrossCertificate } from './describe.js'
import { retire } from './end.js'
import { makeNewCa, type NewCaOptions } from './new-ca.js'
import { type ReissueOptions, type RotationReport, RotationSteps } from './steps.js'

interface CaRotateOptions extends ReissueOptions, NewCaOptions {
  /** The operator confirms that the clients which certlet cannot check have the bundle. */
  clientsReady: boolean
  /** Continue a rotation, but do not begin one. */
  resume: boolean
}

const CLIENTS_UNCHANGED =
  'Clients still trust the old CA alone, and reject the nodes that have changed. To move them now: certlet trust apply --force'

/** Begins a rotation, or continues the one under way, until it needs the operator's confirmation. */
export async function rotateCa(context: Context, options: CaRotateOptions): Promise<RotationReport> {
  const steps = new RotationSteps(context, options)
  const { store } = steps
  if (context.folder.nodes.length > 0 || options.names.length > 0) {
    await context.connections.refuseSharedTargets(selectNodes(context.folder, options))
  }
  await steps.prepare()
  const found = store.history.rotation
  // A rotation under way trusts both of its CAs, so --compromised starts over, whichever key was stolen.
  const startOver = options.compromised && found && (found.path !== 'compromised' || isAborting(found))
  if (found && !startOver) return continueRotation(steps, found, options)

  if (options.resume || options.clientsReady) throw noRotation()
  const { rotation, saveKey } = await makeNewCa(context, store.history, options)
  if (hasOverlap(rotation)) requireClusterApi(context)
  refuseNoRestart(rotation, options)
  const warning = outageWarning(rotation)
  if (warning) context.progress.warn(warning)
  if (context.dryRun) return preview(steps, rotation, options, describeNewCa(rotation, options))
  await store.begin(rotation, saveKey)
  return continueRotation(steps, rotation, options)
}

async function continueRotation(
  steps: RotationSteps,
  found: Rotation,
  options: CaRotateOptions,
): Promise<RotationReport> {
  const { context, store, notices } = steps
  const keyFile = options.newKeyFile ?? options.caKeyFile
  let rotation = found
  if (isAborting(rotation)) {
    throw new InputError('rotation-aborting', 'an abort is under way', `Complete it: ${rotationStatus(rotation).next}`)
  }
  refuseNoRestart(rotation, options)
  const clientsReady = rotation.stage === 'waiting' && options.clientsReady
  if (clientsReady) refuseUntilNodesHaveCa(context.folder, rotation.to.certificate)
  if (clientsReady) await refuseOutdatedClients(context)
  if (context.dryRun) return preview(steps, clientsReady ? { ...rotation, stage: 'reissuing' } : rotation, options)
  if (rotation.stage === 'retiring') return retire(steps, rotation)
  if (options.newKeyFile) {
    notices.push(`The new CA's key is in ${printable(options.newKeyFile)}. Once it signs, give that as --ca-key-file.`)
  }

  if (rotation.stage === 'publishing' || (rotation.stage === 'waiting' && !clientsReady)) {
    requireClusterApi(context)
    await steps.widenTrust()
    if (steps.stopped) return steps.report()
    if (rotation.path === 'bundle-first') {
      await store.enter(rotation, 'waiting')
      notices.push(
        `There is no cross-certificate, because ${whyNoCrossCertificate(rotation)}. Give pki/kubelet-ca.crt to every client that verifies kubelets before you continue.`,
        ...keyLocationNotices(context.folder.dir, 'new', rotation.to),
      )
      return steps.report()
    }
  }

  store.requireKey(rotation.to.certificate, keyFile, '--new-key-file')
  if (rotation.stage !== 'overlap') rotation = await store.enter(rotation, 'reissuing')
  const complete = await steps.reissue(keyFile)
  context.folder.state.refresh()
  const stillToRenew = context.folder.nodes.filter((spec) => isStillToRenew(context, spec))
  const signed = steps.interrupted
    ? []
    : (await findDependents(context, rotation.from.certificate, context.folder.nodes.filter(usesSigner))).dependent
  notices.push(
    ...renewalInstructions(context.folder, [...stillToRenew, ...signed], rotation.to.certificate, hasOverlap(rotation)),
  )
  if (steps.stopped && !hasOverlap(rotation)) notices.push(CLIENTS_UNCHANGED)
  if (steps.stopped) return steps.report()
  if (!hasOverlap(rotation)) return dropOldCa(steps, rotation, complete, options)
  const resumed = found.stage === 'reissuing' || found.stage === 'overlap'
  if (resumed && context.cluster.api && (await outdatedClients(context)).length > 0)
    await steps.updateClients({ force: true })
  notices.push(...keyLocationNotices(context.folder.dir, 'old', rotation.from))
  if (complete) await store.enter(rotation, 'overlap')
  if (rotation.path === 'cross-signed') {
    notices.push(
      `A client with only the old CA works until --finish and the next renewal, or ${day(rotation.from.certificate.notAfter)} at the latest. Give it pki/kubelet-ca.crt.`,
    )
  }
  return steps.report()
}

async function dropOldCa(
  steps: RotationSteps,
  rotation: Rotation,
  complete: boolean,
  { names, role }: Selection,
): Promise<RotationReport> {
  const old = rotation.from.certificate
  // A complete rollout may have left a kubelet on the old CA: a half-done upgrade defers its restart.
  const dependent = complete ? (await findDependents(steps.context, old)).dependent : undefined
  if (dependent?.length === 0) return retire(steps, rotation)
  // Clients reject the nodes that did change until they get the new bundle.
  if (names.length === 0 && role === undefined) await steps.updateClients({ force: true })
  if (dependent?.some(isManagedByCertlet)) await refuseWhileNeeded(steps.context, old, 'certlet pki rotate --force')
  return steps.report()
}

function refuseNoRestart(rotation: Rotation, { restart }: CaRotateOptions): void {
  if (restart || hasOverlap(rotation)) return
  throw new InputError('usage', `--no-restart would leave kubelets on the ${rotation.path} CA`, 'Leave it out.')
}

function describeNewCa({ to, path }: Rotation, { newKeyFile }: CaRotateOptions): string {
  const { publicKey, notAfter } = to.certificate
  const place = newKeyFile ? printable(newKeyFile) : 'pki/'
  return `make a new CA (${describeKey(publicKey)}, until ${day(notAfter)}) with its key in ${place}; the rotation takes the "${path}" path`
}

async function preview(
  steps: RotationSteps,
  rotation: Rotation,
  { restart }: CaRotateOptions,
  ...first: string[]
): Promise<RotationReport> {
  const { context, notices } = steps
  const refused: string[] = []
  const checkGuards = (node: RemoteNode, facts: Facts): void => {
    try {
      refuseUnmanageable(facts, node.settings)
      if (restart) refuseUnrestartable(facts)
    } catch (error) {
      refused.push(`${node.spec.name} would be refused: ${messageOf(error)}`)
    }
  }
  const { from, to } = rotation
  const { dependent, unreachable } = await findDependents(context, from.certificate, context.folder.nodes, checkGuards)
  if (dependent.length > 0) notices.push(`These nodes still depend on the old CA: ${listed(namesOf(dependent), 20)}.`)
  notices.push(
    ...unreachable.map(({ spec, error }) => `${spec.name} cannot be checked: ${error.message}`),
    ...refused.sort(),
    ...renewalInstructions(context.folder, dependent, to.certificate, hasOverlap(rotation)),
  )
  const failed = refused.length > 0 || unreachable.some(({ spec }) => isManagedByCertlet(spec))
  return { ...steps.plan(rotation, ...first), failed }
}
