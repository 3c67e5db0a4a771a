import { hasOverlap, isAborting, type Rotation } from '../../cluster/ca-rotation.js'
import { asksSigner, isRotatedHere } from '../../cluster/managers.js'
import { InputError, messageOf } from '../../errors.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../node/guards.js'
import { day, listed, printable } from '../../text.js'
import { describeKey } from '../../x509/keys.js'
import { howTheyRenew, isStillToRenew, refuseWhileLacking } from '../managed/rotation.js'
import type { Run } from '../run.js'
import { type Selection, selectNodes } from '../select.js'
import { laggingClients, refuseLaggingClients, requireCluster } from './clients.js'
import { forewarning, standingOf, whereKept, whyNoCrossCertificate } from './describe.js'
import { retire } from './finish.js'
import { namesOf, type ReissueOptions, refuseWhileNeeded, survey } from './nodes.js'
import { type RotationReport, Stages } from './stages.js'
import { makeSuccessor, type SuccessorOptions } from './successor.js'

export interface CaRotateOptions extends ReissueOptions, SuccessorOptions {
  /** The operator's word that the clients which certlet cannot see have the bundle. */
  clientsReady: boolean
  /** Go on with a rotation, but begin none. */
  resume: boolean
}

const CLIENTS_UNCHANGED =
  'Clients still trust the old CA alone, and reject the nodes that have changed. To move them now: certlet trust apply --force'

/** Begins a rotation, or goes on with the one under way, as far as it can without the operator's word. */
export async function rotateCa(run: Run, options: CaRotateOptions): Promise<RotationReport> {
  const stages = new Stages(run, options)
  const { course } = stages
  if (run.folder.nodes.length > 0 || options.names.length > 0) {
    await run.refuseSharedTargets(selectNodes(run.folder, options))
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
  const { rotation, saveKey } = await makeSuccessor(run, course.history, options)
  if (hasOverlap(rotation)) requireCluster(run)
  refuseNoRestart(rotation, options)
  const warning = forewarning(rotation)
  if (warning) run.options.progress.warn(warning)
  if (run.options.readOnly) return preview(stages, rotation, options, describeNewCa(rotation, options))
  await course.begin(rotation, saveKey)
  return goOn(stages, rotation, options)
}

async function goOn(stages: Stages, found: Rotation, options: CaRotateOptions): Promise<RotationReport> {
  const { run, course, notices } = stages
  const keyFile = options.newKeyFile ?? options.caKeyFile
  let rotation = found
  if (isAborting(rotation)) {
    throw new InputError('rotation-aborting', 'an abort is under way', `Complete it: ${standingOf(rotation).next}`)
  }
  refuseNoRestart(rotation, options)
  const cleared = rotation.stage === 'waiting' && options.clientsReady
  if (cleared) refuseWhileLacking(run, rotation.to.certificate)
  if (cleared) await refuseLaggingClients(run)
  if (run.options.readOnly) return preview(stages, cleared ? { ...rotation, stage: 'reissuing' } : rotation, options)
  if (rotation.stage === 'retiring') return retire(stages, rotation)
  if (options.newKeyFile) {
    notices.push(`The new CA's key is in ${printable(options.newKeyFile)}. Once it signs, give that as --ca-key-file.`)
  }

  if (rotation.stage === 'publishing' || (rotation.stage === 'waiting' && !cleared)) {
    requireCluster(run)
    await stages.widenTrust()
    if (stages.stopped) return stages.report()
    if (rotation.path === 'bundle-first') {
      await course.enter(rotation, 'waiting')
      notices.push(
        `There is no cross-certificate, because ${whyNoCrossCertificate(rotation)}. Give pki/kubelet-ca.crt to every client that verifies kubelets before you go on.`,
        ...whereKept(run.folder.dir, 'new', rotation.to),
      )
      return stages.report()
    }
  }

  course.requireKey(rotation.to.certificate, keyFile, '--new-key-file')
  if (rotation.stage !== 'overlap') rotation = await course.enter(rotation, 'reissuing')
  const complete = await stages.reissue(keyFile)
  run.folder.memory.refresh()
  const stillToRenew = run.folder.nodes.filter((spec) => isStillToRenew(run, spec))
  const signed = stages.interrupted
    ? []
    : (await survey(run, rotation.from.certificate, run.folder.nodes.filter(asksSigner))).dependent
  notices.push(...howTheyRenew(run, [...stillToRenew, ...signed], rotation.to.certificate, hasOverlap(rotation)))
  if (stages.stopped && !hasOverlap(rotation)) notices.push(CLIENTS_UNCHANGED)
  if (stages.stopped) return stages.report()
  if (!hasOverlap(rotation)) return dropAtOnce(stages, rotation, complete, options)
  const resumed = found.stage === 'reissuing' || found.stage === 'overlap'
  if (resumed && run.cluster && (await laggingClients(run)).length > 0) await stages.updateClients(true)
  notices.push(...whereKept(run.folder.dir, 'old', rotation.from))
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
  const dependent = complete ? (await survey(stages.run, old)).dependent : undefined
  if (dependent?.length === 0) return retire(stages, rotation)
  // The nodes that did change are rejected until the clients follow.
  if (names.length === 0 && role === undefined) await stages.updateClients(true)
  if (dependent?.some(isRotatedHere)) await refuseWhileNeeded(stages.run, old, 'certlet pki rotate --force')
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
  const { run } = stages
  const refused: string[] = []
  const { dependent, unreachable } = await survey(run, rotation.from.certificate, run.folder.nodes, (node, facts) => {
    try {
      refuseUnmanageable(facts, node.settings)
      if (restart) refuseUnrestartable(facts)
    } catch (error) {
      refused.push(`${node.spec.name} would be refused: ${messageOf(error)}`)
    }
  })
  if (dependent.length > 0) stages.notices.push(`On the old CA: ${listed(namesOf(dependent), 20)}.`)
  stages.notices.push(...unreachable.map(({ spec, error }) => `${spec.name} cannot be examined: ${error.message}`))
  stages.notices.push(...refused.sort(), ...howTheyRenew(run, dependent, rotation.to.certificate, hasOverlap(rotation)))
  const failed = refused.length > 0 || unreachable.some(({ spec }) => isRotatedHere(spec))
  return { ...stages.plan(rotation, ...first), failed }
}
