import type { Change } from '../../../core/node/change.js'
import { refuseOtherPort, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { type DesiredProxy, diffProxy, type ProxyDiff, requireWayForCredentials } from './diff.js'
import type { ProxyFacts } from './facts.js'
import { ENV_FILE } from './files.js'
import {
  otherSettings,
  refuseBrokenPair,
  refuseLosing,
  refuseNewerFormat,
  refuseWithoutUnits,
  reloadRisks,
  restartRisks,
  withFollowers,
} from './guards.js'
import { ProxyRecovery } from './recovery.js'
import { ProxySwitch } from './switch.js'

export interface ProxyPlan {
  /** Undefined when there is nothing to do. */
  change: (Change<unknown> & { readonly restarted: string[] }) | undefined
  /** Whether the change only ends an earlier run's, so that the node must be planned again after it. */
  recovers?: boolean
  restarts: string[]
  warnings: string[]
}

/** Writes nothing. Throws for a guard; what `force` overrides becomes a warning. */
export async function planProxyChange(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: DesiredProxy | undefined,
  { force, restart = true }: { force: boolean; restart?: boolean },
): Promise<ProxyPlan> {
  refuseNewerFormat(facts)
  if (facts.unproven)
    return { change: new ProxyRecovery(node, facts, facts.unproven), recovers: true, restarts: [], warnings: [] }
  if (wish) {
    requireWayForCredentials(node, wish)
    refuseWithoutUnits(facts)
    // A backup without a record is from an earlier release, and may be all that would bring the kubelet back.
    if (facts.leftovers && facts.kubeletDown) throw facts.kubeletDown
  }
  const gap = await diffProxy(node, facts, wish)
  if (!restart) gap.stale = []
  if (wish) refuseLosing(facts, wish, gap.writes)
  const restarts = withFollowers(
    facts,
    gap.stale.map(({ unit }) => unit),
  )
  if (restarts.some(({ unit }) => unit === 'kubelet')) {
    refuseOtherPort(facts, node.settings)
    refuseUnrestartable(facts)
    refuseBrokenPair(facts, node.settings)
  }
  const hasWork = facts.leftovers || Object.values(gap).some((list) => list.length > 0)
  const reload = needsReload(facts, wish, gap)
  const risks = [
    ...(wish ? otherSettings(facts, wish) : []),
    ...restartRisks(facts, restarts),
    ...(reload ? reloadRisks(facts) : []),
  ]
  // A node that was forced once, and is as wished, needs no force to be left alone.
  if (risks[0] && hasWork && !force) throw risks[0]
  const notOurs = wish ? [] : [...facts.files].filter(([, { owner }]) => owner === 'other')
  return {
    change: hasWork ? new ProxySwitch(node, facts, wish, { gap, restarts, reload, force }) : undefined,
    restarts: restarts.map(({ unit }) => unit),
    warnings: [
      ...risks.map(({ message }) => message),
      ...notOurs.map(([path]) => `${path} was not written by certlet, and stays`),
    ],
  }
}

/** systemd reads an EnvironmentFile anew at each start, so only a change of drop-ins needs a reload. */
function needsReload(facts: ProxyFacts, wish: DesiredProxy | undefined, gap: ProxyDiff): boolean {
  const dropIns = [...gap.writes, ...gap.removals].some((path) => path.endsWith('.conf'))
  if (wish) return dropIns || gap.unloaded.length > 0
  // A drop-in that systemd still remembers does nothing once its file is gone.
  if (reloadRisks(facts).length > 0 && facts.files.get(ENV_FILE)?.owner !== 'other') return false
  return dropIns || gap.stale.length > 0
}
