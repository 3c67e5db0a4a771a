import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import { revokeCredentialsOf } from '../../core/folder/credentials.js'
import { holdsSecrets, recordLeftSecrets, type SecretHolder } from '../../core/folder/left-secrets.js'
import { hasLogin, manageByCertletCommand, managerOf, whyNoLogin } from '../../core/folder/managers.js'
import type { Manager, NodeSpec } from '../../core/folder/model.js'
import { inParallel } from '../../core/rollout/limits.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { InputError } from '../../lib/errors.js'
import { refuseLosingLastKey } from '../kubelet-certs/index.js'
import { connectAndRefreshInventoryConfigMap } from '../signer/index.js'
import { ClientGuard } from '../trust/index.js'
import { restoreNode } from './restore.js'
import { takeBackOrRecord } from './secrets/cleanup.js'
import { describeSecrets, goneFrom, holdersOf, mayHoldMore, stillStray } from './secrets/records.js'

export interface RemoveOptions extends RolloutOptions, PlanOptions {
  restore: boolean
  force: boolean
  caKeyFile: string | undefined
  /** For the mirror. */
  kube?: Omit<KubeOptions, 'timeoutMs'>
}

export interface RemoveReport extends RunReport {
  removed: string[]
}

const AFTERWARDS: Record<Manager, string> = {
  certlet: '',
  agent: ', and cannot renew it',
  signer: ", and renews it as far as the signer's --allow-cidr and --allow-dns-suffix go",
}

export async function remove(context: Context, options: RemoveOptions): Promise<RemoveReport> {
  refuseLossyRewrite(context.folder.dir)
  const agenda = new RolloutPlan(context, 'node remove --restore', options, { force: options.force })
  const { force } = agenda.flags
  const [unreached] = agenda.passedOver
  if (options.restore && unreached) throw cannotRestore(unreached)
  const specs = [...agenda.specs, ...agenda.passedOver]
  if (!force) await refuseLosingLastKey(context, specs, options.caKeyFile)
  const holders = holdersOf(context.folder, specs)
  const restoring = {
    force,
    clientGuard: new ClientGuard(context),
    caKeyFile: options.caKeyFile,
    leaving: specs.map(({ name }) => name),
  }
  const report = options.restore
    ? await rollOut(context, agenda, options, {
        work: (node, task) => restoreNode(context, node, task, restoring),
      })
    : { nodes: await release(context, holders, options), stopped: undefined, resumable: false }
  if (context.dryRun) return { ...report, removed: [] }
  const removed = report.nodes
    .filter(({ error, outcome }) => (!error || error.code === 'pods-not-ready') && outcome !== 'not-started')
    .map(({ name }) => name)
  if (options.restore) {
    const restored = holders.filter((holder) => holdsSecrets(holder) && removed.includes(holder.node.name))
    await recordLeftSecrets(
      context.folder.dir,
      restored.map((holder) => ({ ...holder, caKeys: [], proxyPassword: false })),
    )
    await forgetNodes(context, removed)
  }
  await connectAndRefreshInventoryConfigMap(context, options.kube, removed)
  return { ...report, removed }
}

function cannotRestore(spec: NodeSpec): InputError {
  const hint = `Leave out --restore, and it keeps its certificate. Or first take it back: ${manageByCertletCommand(spec.name)}`
  return new InputError('not-managed', `${spec.name} cannot be restored: ${whyNoLogin(spec)}`, hint)
}

export async function forgetNodes({ folder }: Pick<Context, 'folder'>, names: readonly string[]): Promise<void> {
  const gone = new Set(names)
  // First, since a run that is cut off later could not be repeated for a node that is gone.
  await revokeCredentialsOf(folder.dir, names)
  await folder.editNodes((nodes) => nodes.filter(({ name }) => !gone.has(name)))
  await folder.state.forget(names)
}

/** The nodes keep their certificates. A dead one can still be removed: what it may hold stays on record. */
async function release(
  context: Context,
  holders: readonly SecretHolder[],
  options: RemoveOptions,
): Promise<NodeResult[]> {
  const { progress, dryRun } = context
  if (dryRun) return holders.map(planRelease)
  await recordLeftSecrets(context.folder.dir, holders.filter(holdsSecrets))
  await forgetNodes(
    context,
    holders.map(({ node }) => node.name),
  )
  // A machine that stays in the folder under another name keeps what it needs there.
  const strays = new Map(stillStray(context.folder, holders).map((stray) => [stray.node.name, stray]))
  const gone = new Set(goneFrom(context.folder, holders))
  return inParallel(holders, CONCURRENCY, async (holder): Promise<NodeResult> => {
    const { node } = holder
    const worthALook = !holdsSecrets(holder) && (mayHoldMore(context.folder, holder) || node.role === 'control-plane')
    const visited = worthALook ? holder : strays.get(node.name)
    const said = visited ? await takeBackOrRecord(context, visited, { ...options, isGone: gone.has(holder) }) : []
    const warnings = said.map((text) => `it ${text}`)
    for (const warning of warnings) progress.warn(`${node.name}: ${warning}`)
    progress.finish(node.name)
    return {
      name: node.name,
      outcome: 'skipped',
      detail: `it keeps its certificate${AFTERWARDS[managerOf(node)]}`,
      warnings,
    }
  })
}

function planRelease(holder: SecretHolder): NodeResult {
  const secrets = describeSecrets(holder)
  const step = hasLogin(holder.node) ? `take ${secrets} back` : `note that it may still hold ${secrets}`
  return { name: holder.node.name, outcome: 'not-started', plan: [...(secrets ? [step] : []), 'forget the node'] }
}
