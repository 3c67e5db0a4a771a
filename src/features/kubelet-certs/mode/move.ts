import type { Context } from '../../../core/context/context.js'
import { checkNode } from '../../../core/folder/config/schema.js'
import { manageByCertletCommand, managerOf, usesSigner, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import { type PlanOptions, RolloutPlan } from '../../../core/rollout/plan.js'
import type { RunReport } from '../../../core/rollout/result.js'
import { type Job, type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import { namesOf } from '../../../lib/collections.js'
import { InputError } from '../../../lib/errors.js'
import { ensureInventoryConfigMap, refreshInventoryConfigMap } from '../../signer/index.js'
import { type RenewalOptions, renewalWork } from '../renewal.js'
import { inspectInSlot } from './facts.js'
import { turnToFiles } from './to-files.js'
import { turnToSigner } from './to-signer.js'

export interface ChangeManagerOptions
  extends Pick<RenewalOptions, 'askAgain' | 'onlyIfNeeded'>,
    RenewOptions,
    RolloutOptions,
    PlanOptions {
  to: 'signer' | 'certlet'
}

const NO_KUBECONFIG =
  'without a kubeconfig, a signer in a pod is not told of these nodes, and a failure cannot be explained; see --kubeconfig'

/** Moves running nodes to or from serverTLSBootstrap. An entry changes only once its node has. */
export async function changeManager(context: Context, given: ChangeManagerOptions): Promise<RunReport> {
  const { to } = given
  const plan = new RolloutPlan(context, `node edit --managed-by ${to}`, given, {
    force: given.force,
    'replace-ca': given.replaceCa,
  })
  const record = ({ name }: NodeSpec): Promise<void> => recordManager(context, name, to)
  const options = { ...given, record, force: plan.flags.force, replaceCa: plan.flags['replace-ca'] }
  const [excluded] = plan.excluded
  if (excluded && plan.specs.length + plan.finished.length === 0) {
    const message = `${excluded.name} cannot be moved: ${whyNoLogin(excluded)}`
    throw new InputError('not-managed', message, `First take it back: ${manageByCertletCommand(excluded.name)}`)
  }
  await context.connections.refuseSharedTargets(plan.specs)
  const work = await (to === 'signer' ? signerWork : filesWork)(context, plan.specs, options)
  const skipReason = (spec: NodeSpec): string =>
    `${whyNoLogin(spec)}; to take it back: ${manageByCertletCommand(spec.name)}`
  const report = await rollOut(context, plan, options, { work, skipReason, restartsOnlyKubelets: true })
  await refreshInventoryConfigMap(context)
  return report
}

function recordManager(context: Context, name: string, managedBy: ChangeManagerOptions['to']): Promise<void> {
  return context.folder.editNodes((nodes) =>
    nodes.map((node) =>
      node.name === name && managerOf(node) !== managedBy ? checkNode({ ...node, managedBy }) : node,
    ),
  )
}

async function signerWork(context: Context, specs: readonly NodeSpec[], options: RenewalOptions): Promise<Job['work']> {
  const newNodes = specs
    .filter(({ name }) => options.replaceCa || context.folder.state.get(name).pin === undefined)
    .map((spec): NodeSpec => ({ ...spec, managedBy: 'signer' }))
  const newNames = new Set(namesOf(newNodes))
  const work = await renewalWork(context, newNodes, options, async (renewal) =>
    turnToSigner(renewal, await inspectInSlot(renewal), newNames.has(renewal.node.spec.name)),
  )
  if (context.cluster.api) await ensureInventoryConfigMap(context)
  else context.progress.warn(NO_KUBECONFIG)
  return work
}

function filesWork(context: Context, specs: readonly NodeSpec[], options: RenewalOptions): Promise<Job['work']> {
  const moved = specs.map((spec): NodeSpec => ({ ...spec, managedBy: 'certlet' }))
  const onlyIfNeeded = { onUpgrade: false, leaveInstalled: false }
  return renewalWork(context, moved, { ...options, onlyIfNeeded }, async (renewal) => {
    const { spec } = renewal.node
    const facts = await inspectInSlot(renewal)
    if (usesSigner(spec) || facts.kubelet.serverTlsBootstrap || facts.ownFlag) return turnToFiles(renewal, facts)
    const plan = context.dryRun ? { plan: [] } : {}
    return { name: spec.name, outcome: 'skipped', detail: 'certlet manages it already', ...plan }
  })
}
