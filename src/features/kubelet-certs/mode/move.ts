import { openSigner } from '../../../core/authority/signer.js'
import type { Context } from '../../../core/context/context.js'
import { checkNode } from '../../../core/folder/config/schema.js'
import { hasLogin, manageByCertletCommand, managerOf, usesSigner, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { refuseAlias } from '../../../core/managers/cannot-renew.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { type PlanOptions, RolloutPlan } from '../../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import { type Job, type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import { asCertletError, InputError } from '../../../lib/errors.js'
import { ensureInventoryConfigMap, refreshInventoryConfigMap } from '../../signer/index.js'
import { ClientGuard } from '../../trust/index.js'
import { getsCaKey, syncCaFiles } from '../ca-sync.js'
import { rememberMachine } from '../record.js'
import { Renewal } from '../renew.js'
import type { ModeFacts } from './facts.js'
import { turnToFiles } from './to-files.js'
import { inspectInSlot, RequestingKubelet } from './to-signer.js'

export interface ChangeManagerOptions extends RenewOptions, RolloutOptions, PlanOptions {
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
  const options = { ...given, force: plan.flags.force, replaceCa: plan.flags['replace-ca'] }
  const [excluded] = plan.excluded
  if (excluded && plan.specs.length + plan.finished.length === 0) {
    const message = `${excluded.name} cannot be moved: ${whyNoLogin(excluded)}`
    throw new InputError('not-managed', message, `First take it back: ${manageByCertletCommand(excluded.name)}`)
  }
  await context.connections.refuseSharedTargets(plan.specs)
  const work = await (to === 'signer' ? signerWork(context, plan.specs, options) : filesWork(context, options))
  const skipReason = (spec: NodeSpec): string =>
    `${whyNoLogin(spec)}; to take it back: ${manageByCertletCommand(spec.name)}`
  const report = await rollOut(context, plan, options, { work, skipReason })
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

async function signerWork(context: Context, specs: readonly NodeSpec[], options: RenewOptions): Promise<Job['work']> {
  const isNew = ({ name }: NodeSpec): boolean => options.replaceCa || context.folder.state.get(name).pin === undefined
  const handOver = await SignerHandover.open(context, specs.filter(isNew), options)
  if (context.cluster.api) await ensureInventoryConfigMap(context)
  else context.progress.warn(NO_KUBECONFIG)
  return async (node, task) =>
    handOver.finish(node, task, await inspectInSlot(context, node, task), () =>
      recordManager(context, node.spec.name, 'signer'),
    )
}

async function filesWork(context: Context, options: RenewOptions): Promise<Job['work']> {
  const renewal = await Renewal.open(context, options, {
    onlyIfNeeded: { onUpgrade: false, leaveInstalled: false },
    record: ({ name }) => recordManager(context, name, 'certlet'),
  })
  return async (node, task) => {
    const facts = await inspectInSlot(context, node, task)
    if (usesSigner(node.spec) || facts.kubelet.serverTlsBootstrap || facts.pinned)
      return turnToFiles(renewal, node, task, facts, options)
    const plan = context.dryRun ? { plan: [] } : {}
    return { name: node.spec.name, outcome: 'skipped', detail: 'certlet manages it already', ...plan }
  }
}

/** Whether a node that is recorded as certlet's has a kubelet that ignores kubelet.crt. False if it cannot be reached. */
export async function usesBootstrapUnrecorded(context: Context, spec: NodeSpec): Promise<boolean> {
  if (!hasLogin(spec)) return false
  return context.connections
    .use(spec, async (node) => (await node.inspect()).kubelet.serverTlsBootstrap)
    .catch((error: unknown) => {
      context.progress.warn(`${spec.name}: its kubelet could not be checked: ${asCertletError(error).message}`)
      return false
    })
    .finally(() => context.progress.finish(spec.name))
}

/** Hands nodes to the signer. Those that are new to the folder get their CA files too. */
export class SignerHandover {
  private constructor(
    private readonly context: Context,
    private readonly newcomers: ReadonlySet<string>,
    private readonly keyPem: string | undefined,
    private readonly options: RenewOptions,
    private readonly clientGuard = new ClientGuard(context),
  ) {}

  static async open(context: Context, newcomers: readonly NodeSpec[], options: RenewOptions): Promise<SignerHandover> {
    const needsKey = newcomers.some((spec) => getsCaKey(context, spec))
    const signer = needsKey ? await openSigner(context.folder, options.caKeyFile, context.prompter) : undefined
    return new SignerHandover(context, new Set(newcomers.map(({ name }) => name)), signer?.keyPem, options)
  }

  async finish(node: RemoteNode, task: NodeTask, facts: ModeFacts, record: () => Promise<void>): Promise<NodeResult> {
    const { context, options } = this
    const { name } = node.spec
    const entry = context.folder.find(name)
    const recorded = entry !== undefined && usesSigner(entry)
    refuseAlias(context, name, facts.kubelet.nodeName)
    if (!options.replaceCa) refuseForeignCa(facts.ca, context.cas)
    task.warnings.push(...(await this.clientGuard.checkNewIssuer(node, facts, { ...options, changesMode: true })))
    const { problem, ...result } = await new RequestingKubelet(context, node, task, facts, options).turnOn(recorded)
    const error = problem ?? kubeletDownError(facts)
    if (result.plan)
      return {
        ...result,
        error,
        plan: [...result.plan, ...(recorded ? [] : ['record that the signer manages it'])],
      }
    if (result.error) return result
    try {
      await record()
      await rememberMachine(context, node, facts)
      const sans = result.certificate && { sans: [...result.certificate.sans] }
      await context.folder.state.update(name, { ...sans, awaitingRestart: undefined })
      if (this.newcomers.has(name)) task.warnings.push(...(await syncCaFiles(context, node, facts.ca, this.keyPem)))
      return { ...result, error }
    } catch (thrown) {
      return { ...result, error: asCertletError(thrown) }
    }
  }
}
