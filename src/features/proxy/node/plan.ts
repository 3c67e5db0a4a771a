import type { Change } from '../../../core/node/apply-change.js'
import { refuseOtherPort, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { proxyChange, resumedChange } from './change.js'
import { diffProxy, type ProxyDiff } from './diff.js'
import type { ProxyFacts } from './facts.js'
import { type DesiredProxy, ENV_FILE, UNITS } from './files.js'
import * as guards from './guards.js'
import { refuseExposedPassword } from './script.js'

export interface ProxyPlan {
  facts: ProxyFacts
  desired: DesiredProxy | undefined
  /** Undefined when there is nothing to do. */
  change: Change<void> | undefined
  /** The change only finishes that of an earlier run, so the node must be planned again afterwards. */
  resumes?: boolean
  restarts: string[]
  warnings: string[]
}

/** Writes nothing. Throws if a guard refuses; a risk that `force` overrides becomes a warning. */
export async function planProxyChange(
  node: RemoteNode,
  facts: ProxyFacts,
  desired: DesiredProxy | undefined,
  { force, restart = true }: { force: boolean; restart?: boolean },
): Promise<ProxyPlan> {
  guards.refuseNewerFormat(facts)
  if (facts.unfinished)
    return {
      facts,
      desired,
      change: resumedChange(node, facts, facts.unfinished),
      resumes: true,
      restarts: [],
      warnings: [],
    }
  if (desired) {
    refuseExposedPassword(node, desired)
    const unmanageable = guards.unmanageableError(facts)
    if (unmanageable) throw unmanageable
    // The first release left backups without a record. One may be the only way to bring the kubelet back.
    if (facts.hasLeftovers && facts.kubeletDown) throw facts.kubeletDown
  }
  const diff = await diffProxy(node, facts, desired)
  if (!restart) diff.stale = []
  if (desired) guards.refuseConflicts(facts, desired, diff.writes)
  const restarts = unitsToRestart(facts, diff)
  if (restarts.includes('kubelet')) {
    refuseOtherPort(facts, node.settings)
    refuseUnrestartable(facts)
    guards.refuseBrokenPair(facts, node.settings)
  }
  const hasWork = facts.hasLeftovers || Object.values(diff).some((list) => list.length > 0)
  const reload = needsReload(facts, desired, diff)
  const risks = [
    ...(desired ? guards.foreignSettingRisks(facts, desired) : []),
    ...guards.restartRisks(facts, restarts),
    ...(reload ? guards.reloadRisks(facts) : []),
  ]
  // A node that was forced once, and is as desired, needs no force to be skipped.
  if (risks[0] && hasWork && !force) throw risks[0]
  const foreignFiles = desired ? [] : [...facts.files].filter(([, { owner }]) => owner === 'other')
  return {
    facts,
    desired,
    change: hasWork ? proxyChange(node, facts, desired, { ...diff, restarts, reload, force }) : undefined,
    restarts,
    warnings: [
      ...risks.map(({ message }) => message),
      ...foreignFiles.map(([path]) => `${path} was not written by certlet, and stays`),
    ],
  }
}

/** The stale units, and the running ones that systemd restarts along with them. */
function unitsToRestart({ units }: ProxyFacts, { stale }: ProxyDiff): string[] {
  const names = new Set(stale.map(({ unit }) => unit))
  for (const name of names) {
    for (const one of units) if (one.pid > 0 && one.restartsWith.includes(name)) names.add(one.unit)
  }
  return UNITS.filter((unit) => names.has(unit))
}

/** systemd reads an EnvironmentFile at each start, so only a change of drop-ins needs a reload. */
function needsReload(facts: ProxyFacts, desired: DesiredProxy | undefined, diff: ProxyDiff): boolean {
  const changesDropIns = [...diff.writes, ...diff.removals].some((path) => path.endsWith('.conf'))
  if (desired) return changesDropIns || diff.unloaded.length > 0
  // A removal can skip a risky reload: a loaded drop-in does nothing once the environment file is gone.
  if (guards.reloadRisks(facts).length > 0 && facts.files.get(ENV_FILE)?.owner !== 'other') return false
  return changesDropIns || diff.stale.length > 0
}
