import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import { holdsSecrets, type SecretHolder } from '../../core/folder/left-secrets.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { inParallel } from '../../core/rollout/limits.js'
import { refuseLosingLastKey } from '../kubelet-certs/index.js'
import type { ImportPlan } from './inventory/plan.js'
import { leftOnRecord, type TakeBackOptions, takeBackOrRecord, takeCaKeysBack } from './secrets/cleanup.js'
import { describeSecrets, goneFrom, holdersOf, mayHoldMore, REMOVE_SECRETS, stillStray } from './secrets/records.js'

export interface Parting {
  pruned: NodeSpec[]
  /** The pruned nodes that may hold a secret. They go on record before the folder forgets them. */
  leaving: SecretHolder[]
  /** The other pruned nodes that some checkout may have reached. */
  reachedBefore: SecretHolder[]
  /** Nodes that become workers, and hold the CA key. */
  demoted: SecretHolder[]
}

/** Who leaves, or stops being a control plane. Refuses if the last known copy of the CA key would go with them. */
export async function planParting(
  context: Context,
  plan: ImportPlan,
  prune: boolean,
  caKeyFile: string | undefined,
): Promise<Parting> {
  const holdsKey = ({ name }: NodeSpec): boolean => context.folder.state.get(name).holdsCaKey === true
  const pruned = prune ? plan.absent : []
  const demoted = plan.planned
    .filter(({ node, before }) => before?.role === 'control-plane' && node.role === 'worker')
    .map(({ node }) => node)
    .filter(holdsKey)
  await refuseLosingLastKey(context, [...pruned.filter(holdsKey), ...demoted], caKeyFile)
  const holders = holdersOf(context.folder, pruned)
  return {
    pruned,
    leaving: holders.filter(holdsSecrets),
    reachedBefore: holders.filter((holder) => !holdsSecrets(holder) && mayHoldMore(context.folder, holder)),
    demoted: holdersOf(context.folder, demoted),
  }
}

/** After the import. Returns the nodes that it went to, and what to tell the operator. */
export async function takeBackAfterImport(
  context: Context,
  { leaving, reachedBefore, demoted }: Parting,
  options: TakeBackOptions,
): Promise<{ reached: string[]; warnings: string[] }> {
  if (context.dryRun) {
    const plan = [...leaving, ...demoted.map((holder) => ({ ...holder, proxyPassword: false }))]
    return { reached: [], warnings: plan.map((each) => `${each.node.name} would give up ${describeSecrets(each)}`) }
  }
  const gone = new Set(goneFrom(context.folder, [...leaving, ...reachedBefore]).map(({ node }) => node.name))
  const takeBack = async (holder: SecretHolder): Promise<string[]> => {
    // Without a pin, finding nothing would not show that the recorded copy is gone.
    if (holder.pin === undefined && holdsSecrets(holder)) return [leftOnRecord(holder, 'it has no pin')]
    if (!demoted.includes(holder))
      return takeBackOrRecord(context, holder, { ...options, isGone: gone.has(holder.node.name) })
    const { notices, error } = await takeCaKeysBack(context, holder, options.caKeyFile)
    const retry = `Try again with: ${REMOVE_SECRETS} ${holder.node.name}`
    return error ? [...notices, `still holds the CA key (${error.message}). ${retry}`] : notices
  }
  // A node that was only renamed keeps what it has.
  const searched = reachedBefore.filter(({ node }) => gone.has(node.name))
  const holders = [...stillStray(context.folder, leaving), ...searched, ...demoted]
  const said = await inParallel(holders, CONCURRENCY, async (holder) => {
    const texts = await takeBack(holder)
    context.progress.finish(holder.node.name)
    return texts.map((text) => `${holder.node.name} ${text}`)
  })
  return { reached: holders.map(({ node }) => node.name), warnings: said.flat() }
}
