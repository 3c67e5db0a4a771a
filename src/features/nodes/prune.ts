// The nodes that an import prunes or demotes, and their secrets.
import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { holdsSecrets, type SecretHolder } from '../../core/folder/left-secrets.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { inParallel } from '../../core/rollout/limits.js'
import { refuseLosingLastKey } from '../kubelet-certs/index.js'
import type { ImportPlan } from './inventory/plan.js'
import { type CleanupOptions, cleanUpRemoved, leftoverNotice, removeCaKeyFrom } from './secrets/cleanup.js'
import { describeSecrets, secretsOn } from './secrets/records.js'

export interface PruneOptions extends CleanupOptions {
  prune: boolean
}

export interface Pruning {
  pruned: SecretHolder[]
  /** Nodes that hold the CA key, and become workers. */
  demoted: SecretHolder[]
}

/** Refuses if the last known copy of the CA key would be removed. */
export async function planPruning(context: Context, plan: ImportPlan, options: PruneOptions): Promise<Pruning> {
  const { folder } = context
  const holdsKey = ({ name }: NodeSpec): boolean => folder.state.get(name).holdsCaKey === true
  const pruned = options.prune ? plan.absent : []
  const demoted = plan.planned
    .filter(({ node, before }) => before?.role === 'control-plane' && node.role === 'worker' && holdsKey(node))
    .map(({ node }) => node)
  await refuseLosingLastKey(context, [...pruned.filter(holdsKey), ...demoted], options.caKeyFile)
  return {
    pruned: secretsOn(folder, pruned),
    demoted: secretsOn(folder, demoted).map((holder) => ({ ...holder, proxyPassword: false })),
  }
}

/** Runs after the import. Returns notices by name, for each node that had or might have had a secret. */
export async function cleanUpAfterImport(
  context: Context,
  { pruned, demoted }: Pruning,
  options: CleanupOptions,
): Promise<Map<string, string[]>> {
  if (context.dryRun) {
    const holders = [...pruned, ...demoted].filter(holdsSecrets)
    return new Map(holders.map((holder) => [holder.node.name, [`would give up ${describeSecrets(holder)}`]]))
  }
  const demote = async (holder: SecretHolder): Promise<[string, string[]]> => {
    const { name } = holder.node
    // Without a pin another machine may answer, so finding no key would prove nothing.
    if (holder.pin === undefined) return [name, [leftoverNotice(holder, 'its identity was never pinned')]]
    const { notices, error } = await removeCaKeyFrom(context, holder, options.caKeyFile)
    context.progress.finish(name)
    return [name, error ? [...notices, leftoverNotice(holder, error.message)] : notices]
  }
  const notices = await cleanUpRemoved(context, pruned, { ...options, named: false })
  return new Map([...notices, ...(await inParallel(demoted, CONCURRENCY, demote))])
}
