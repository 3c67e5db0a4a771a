import type { Context } from '../../core/context/context.js'
import { refuseLossyRewrite } from '../../core/folder/config/config-file.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { holdsSecrets, recordLeftSecrets, type SecretHolder } from '../../core/folder/left-secrets.js'
import { hasLogin, manageByCertletCommand, managerOf, whyNoLogin } from '../../core/folder/managers.js'
import type { Manager, NodeSpec } from '../../core/folder/model.js'
import { type PlanOptions, RolloutPlan } from '../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import { type Job, type RolloutOptions, rollOut } from '../../core/rollout/roll-out.js'
import { namesOf } from '../../lib/collections.js'
import { InputError } from '../../lib/errors.js'
import { connectAndRefreshInventoryConfigMap } from '../signer/index.js'
import { ClientGuard } from '../trust/index.js'
import { forgetNodes } from './entries.js'
import { removeSecrets } from './remove-secrets.js'
import { restoreNode } from './restore.js'
import { refuseLosingLastKey } from './secrets/ca-keys.js'
import { cleanUp } from './secrets/cleanup.js'
import { describeSecrets, findLeftoverSecrets, secretsOn, withNoSecrets } from './secrets/records.js'

interface RemoveOptions extends RolloutOptions, PlanOptions {
  restore: boolean
  force: boolean
  caKeyFile: string | undefined
}

export interface RemoveReport extends RunReport {
  removed: string[]
}

const RENEWAL_AFTER_REMOVAL: Record<Manager, string> = {
  certlet: '',
  agent: ', and cannot renew it',
  signer: ", and renews it only for names that the signer's --allow-cidr and --allow-dns-suffix cover",
}

export async function removeNodes(context: Context, options: RemoveOptions): Promise<RemoveReport> {
  const { folder } = context
  if (isRetry(folder, options))
    return { ...(await removeSecrets(context, { ...options, login: {}, wiped: false })), removed: [] }
  refuseLossyRewrite(folder.dir)
  const plan = new RolloutPlan(context, 'node remove --restore', options, { force: options.force })
  const { force } = plan.flags
  const [withoutLogin] = plan.excluded
  if (options.restore && withoutLogin) throw cannotRestore(withoutLogin)
  const specs = [...plan.specs, ...plan.excluded]
  if (!force) await refuseLosingLastKey(context, specs, options.caKeyFile)
  const holders = secretsOn(folder, specs)
  const clientGuard = new ClientGuard(context)
  const copies = { caKeyFile: options.caKeyFile, leaving: namesOf(specs) }
  const work: Job['work'] = (node, task) => restoreNode({ context, node, task, clientGuard }, force, copies)
  const report = options.restore
    ? await rollOut(context, plan, options, { work })
    : { nodes: await forgetAndCleanUp(context, holders, options), stopped: undefined, resumable: false }
  if (context.dryRun) return { ...report, removed: [] }
  const isDone = ({ error, outcome }: NodeResult) =>
    outcome !== 'not-started' && (!error || error.code === 'pods-not-ready')
  const removed = namesOf(report.nodes.filter(isDone))
  if (options.restore) {
    const restored = holders.filter((holder) => holdsSecrets(holder) && removed.includes(holder.node.name))
    await recordLeftSecrets(folder.dir, restored.map(withNoSecrets))
    await forgetNodes(context, removed)
  }
  await connectAndRefreshInventoryConfigMap(context, removed)
  return { ...report, removed }
}

/** Removing a machine a second time is the obvious way to retry the removal of its secrets. */
function isRetry(folder: ClusterFolder, { names, restore }: RemoveOptions): boolean {
  if (restore || names.length === 0 || names.some((name) => folder.find(name))) return false
  const withLeftovers = new Set(findLeftoverSecrets(folder).map(({ holder }) => holder.node.name))
  return names.every((name) => withLeftovers.has(name))
}

function cannotRestore(spec: NodeSpec): InputError {
  const hint = `Leave out --restore, and it keeps its certificate. Or first run: ${manageByCertletCommand(spec.name)}`
  return new InputError('not-managed', `${spec.name} cannot be restored: ${whyNoLogin(spec)}`, hint)
}

/** The nodes keep their certificates. A dead node can be removed too, and the secrets that it may hold stay recorded. */
async function forgetAndCleanUp(
  context: Context,
  holders: readonly SecretHolder[],
  options: RemoveOptions,
): Promise<NodeResult[]> {
  if (context.dryRun) return holders.map(planRemoval)
  const nodes = holders.map(({ node }) => node)
  await recordLeftSecrets(context.folder.dir, holders.filter(holdsSecrets))
  await forgetNodes(context, namesOf(nodes))
  const alsoSearch = ({ node }: SecretHolder): boolean => node.role === 'control-plane'
  const notices = await cleanUp(context, { removed: holders, alsoSearch }, options)
  return nodes.map((node) => {
    const warnings = (notices.get(node.name) ?? []).map((notice) => `it ${notice}`)
    for (const warning of warnings) context.progress.warn(`${node.name}: ${warning}`)
    const detail = `it keeps its certificate${RENEWAL_AFTER_REMOVAL[managerOf(node)]}`
    return { name: node.name, outcome: 'skipped', detail, warnings }
  })
}

function planRemoval(holder: SecretHolder): NodeResult {
  const secrets = describeSecrets(holder)
  const step = hasLogin(holder.node) ? `take ${secrets} back` : `record that it may still hold ${secrets}`
  return { name: holder.node.name, outcome: 'not-started', plan: [...(secrets ? [step] : []), 'forget the node'] }
}
