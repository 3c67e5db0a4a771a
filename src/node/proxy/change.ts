import type { Change } from '../change.js'
import { refuseOtherPort } from '../guards.js'
import type { RemoteNode } from '../remote-node.js'
import type { ProxyFacts } from './facts.js'
import {
  otherSettings,
  refuseBrokenPair,
  refuseLosing,
  refuseNewerFormat,
  refuseWithoutUnits,
  restartRisks,
  withFollowers,
} from './guards.js'
import { ProxySwitch } from './switch.js'
import { findGap, type ProxyWish, requireWayForCredentials } from './wish.js'

export interface ProxyPlan {
  /** Undefined when there is nothing to do. */
  change: Change<unknown> | undefined
  restarts: string[]
  warnings: string[]
}

/** Writes nothing. Throws for a guard; what `force` overrides becomes a warning. */
export async function planProxyChange(
  node: RemoteNode,
  facts: ProxyFacts,
  wish: ProxyWish | undefined,
  { force, restart = true }: { force: boolean; restart?: boolean },
): Promise<ProxyPlan> {
  refuseNewerFormat(facts)
  if (wish) {
    requireWayForCredentials(node, wish)
    refuseWithoutUnits(facts)
  }
  const gap = await findGap(node, facts, wish)
  if (!restart) gap.stale = []
  if (wish) refuseLosing(facts, wish, gap.writes)
  const restarts = withFollowers(
    facts,
    gap.stale.map(({ unit }) => unit),
  )
  if (restarts.some(({ unit }) => unit === 'kubelet')) {
    refuseOtherPort(facts, node.settings)
    refuseBrokenPair(facts, node.settings)
  }
  const hasWork = facts.leftovers || Object.values(gap).some((list) => list.length > 0)
  const risks = [...(wish ? otherSettings(facts, wish) : []), ...restartRisks(facts, restarts)]
  // A node that was forced once, and is as wished, needs no force to be left alone.
  if (risks[0] && hasWork && !force) throw risks[0]
  const notOurs = wish ? [] : [...facts.files].filter(([, { owner }]) => owner === 'other')
  return {
    change: hasWork ? new ProxySwitch(node, facts, wish, { gap, restarts, force }) : undefined,
    restarts: restarts.map(({ unit }) => unit),
    warnings: [
      ...risks.map(({ message }) => message),
      ...notOurs.map(([path]) => `${path} was not written by certlet, and stays`),
    ],
  }
}
