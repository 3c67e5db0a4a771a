import { noRotation } from '../../../core/ca-rotation/describe.js'
import { mustStartOver, stageToContinue } from '../../../core/ca-rotation/order.js'
import { hasOverlap } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { isManagedByCertlet } from '../../../core/folder/managers.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { describeRolloutTime } from '../../../core/rollout/roll-out.js'
import { selectNodes } from '../../../core/rollout/select.js'
import { namesOf } from '../../../lib/collections.js'
import { InputError, messageOf } from '../../../lib/errors.js'
import { day, listed, printable } from '../../../lib/text.js'
import { describeKey } from '../../../lib/x509/keys.js'
import { refuseOutdatedClients, requireClusterApi } from './clients.js'
import { findDependents, refuseUntilNodesHaveCa, renewalInstructions } from './dependents.js'
import { outageWarning, PKI_ROTATE } from './describe.js'
import { makeNewCa, type NewCaOptions } from './new-ca.js'
import { type ReissueOptions, type RotationReport, RotationRun } from './run.js'
import { runKubeletCaStages } from './steps.js'

interface CaRotateOptions extends ReissueOptions, NewCaOptions {
  /** The operator confirms that the clients which certlet cannot check have the bundle. */
  clientsReady: boolean
  /** Continue a rotation, but do not begin one. */
  resume: boolean
}

/** Begins a rotation, or continues the one under way, until it needs the operator's confirmation. */
export async function rotateCa(context: Context, options: CaRotateOptions): Promise<RotationReport> {
  const run = new RotationRun(context, options)
  const { store } = run
  if (context.folder.nodes.length > 0 || options.names.length > 0) {
    await context.connections.refuseSharedTargets(selectNodes(context.folder, options))
  }
  await run.prepare()
  const found = store.history.rotation
  if (found && !mustStartOver(found, options)) return continueRotation(run, found, options)

  if (options.resume || options.clientsReady) throw noRotation(PKI_ROTATE)
  const { rotation, saveKey } = await makeNewCa(context, store.history, options)
  if (hasOverlap(rotation)) requireClusterApi(context)
  refuseNoRestart(rotation, options)
  const warning = outageWarning(rotation)
  if (warning) context.progress.warn(warning)
  if (context.dryRun) return preview(run, rotation, options, describeNewCa(rotation, options))
  await store.begin(rotation, saveKey)
  return continueRotation(run, rotation, options)
}

async function continueRotation(
  run: RotationRun,
  rotation: Rotation,
  options: CaRotateOptions,
): Promise<RotationReport> {
  const { context, notices } = run
  const stage = stageToContinue(rotation, PKI_ROTATE, options.clientsReady)
  refuseNoRestart(rotation, options)
  if (stage !== rotation.stage) {
    refuseUntilNodesHaveCa(context.folder, rotation.to.certificate)
    await refuseOutdatedClients(context)
  }
  if (context.dryRun) return preview(run, { ...rotation, stage }, options)
  if (options.newKeyFile && stage !== 'retiring') {
    notices.push(`The new CA's key is in ${printable(options.newKeyFile)}. Once it signs, give that as --ca-key-file.`)
  }
  return runKubeletCaStages(run, rotation, stage, options)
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
  run: RotationRun,
  rotation: Rotation,
  options: CaRotateOptions,
  ...first: string[]
): Promise<RotationReport> {
  const { context, notices } = run
  const refused: string[] = []
  const checkGuards = (node: RemoteNode, facts: Facts): void => {
    try {
      refuseUnmanageable(facts, node.settings)
      if (options.restart) refuseUnrestartable(facts)
    } catch (error) {
      refused.push(`${node.spec.name} would be refused: ${messageOf(error)}`)
    }
  }
  const { from, to } = rotation
  const { dependent, unreachable } = await findDependents(context, from.certificate, context.folder.nodes, checkGuards)
  if (dependent.length > 0) notices.push(`These nodes still depend on the old CA: ${listed(namesOf(dependent), 20)}.`)
  const restarts = options.restart ? dependent.filter(isManagedByCertlet).length : 0
  if (restarts > 0) {
    const time = describeRolloutTime(context, restarts, options, { restartsOnlyKubelets: true })
    notices.push(`If each kubelet needs a restart, reissuing takes ${time}.`)
  }
  notices.push(
    ...unreachable.map(({ spec, error }) => `${spec.name} cannot be checked: ${error.message}`),
    ...refused.sort(),
    ...renewalInstructions(context.folder, dependent, to.certificate, hasOverlap(rotation)),
  )
  const failed = refused.length > 0 || unreachable.some(({ spec }) => isManagedByCertlet(spec))
  return { ...run.plan(rotation, ...first), failed }
}
