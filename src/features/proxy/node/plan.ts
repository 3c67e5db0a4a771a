import { refuseOtherPort, refuseUnrestartable } from '../../../core/node/guards.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { NewProxyChange, type ProxyChange } from './change.js'
import { refuseExposedPassword } from './credentials.js'
import { diffProxy, type ProxyDiff } from './diff.js'
import type { ProxyFacts, UnitFacts } from './facts.js'
import { type DesiredProxy, ENV_FILE } from './files.js'
import {
  foreignSettingRisks,
  refuseBrokenPair,
  refuseConflicts,
  refuseNewerFormat,
  reloadRisks,
  restartRisks,
  unmanageableError,
} from './guards.js'
import { UnfinishedProxyChange } from './unfinished.js'

export interface ProxyPlan {
  /** Undefined when there is nothing to do. */
  change: ProxyChange | undefined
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
  refuseNewerFormat(facts)
  if (facts.unfinished || facts.legacyRecord)
    return { change: new UnfinishedProxyChange(node, facts), resumes: true, restarts: [], warnings: [] }
  if (desired) {
    refuseExposedPassword(node, desired)
    const unmanageable = unmanageableError(facts)
    if (unmanageable) throw unmanageable
    // The first release left backups without a record. One may be the only way to bring the kubelet back.
    if (facts.hasLeftovers && facts.kubeletDown) throw facts.kubeletDown
  }
  const diff = await diffProxy(node, facts, desired)
  if (!restart) diff.stale = []
  if (desired) refuseConflicts(facts, desired, diff.writes)
  const restarts = unitsToRestart(facts, diff)
  if (restarts.some(({ unit }) => unit === 'kubelet')) {
    refuseOtherPort(facts, node.settings)
    refuseUnrestartable(facts)
    refuseBrokenPair(facts, node.settings)
  }
  const hasWork = facts.hasLeftovers || Object.values(diff).some((list) => list.length > 0)
  const reload = needsReload(facts, desired, diff)
  const risks = [
    ...(desired ? foreignSettingRisks(facts, desired) : []),
    ...restartRisks(facts, restarts),
    ...(reload ? reloadRisks(facts) : []),
  ]
  // A node that was forced once, and is as desired, needs no force to be skipped.
  if (risks[0] && hasWork && !force) throw risks[0]
  const foreignFiles = desired ? [] : [...facts.files].filter(([, { owner }]) => owner === 'other')
  return {
    change: hasWork ? new NewProxyChange(node, facts, desired, { ...diff, restarts, reload, force }) : undefined,
    restarts: restarts.map(({ unit }) => unit),
    warnings: [
      ...risks.map(({ message }) => message),
      ...foreignFiles.map(([path]) => `${path} was not written by certlet, and stays`),
    ],
  }
}

/** The stale units, and the running ones that systemd restarts along with them. */
function unitsToRestart({ units }: ProxyFacts, { stale }: ProxyDiff): UnitFacts[] {
  const names = new Set(stale.map(({ unit }) => unit))
  for (const name of names) {
    for (const one of units) if (one.state === 'running' && one.restartsWith.includes(name)) names.add(one.unit)
  }
  return units.filter(({ unit }) => names.has(unit))
}

/** systemd reads an EnvironmentFile at each start, so only a change of drop-ins needs a reload. */
function needsReload(facts: ProxyFacts, desired: DesiredProxy | undefined, diff: ProxyDiff): boolean {
  const changesDropIns = [...diff.writes, ...diff.removals].some((path) => path.endsWith('.conf'))
  if (desired) return changesDropIns || diff.unloaded.length > 0
  // A removal can skip a risky reload: a loaded drop-in does nothing once the environment file is gone.
  if (reloadRisks(facts).length > 0 && facts.files.get(ENV_FILE)?.owner !== 'other') return false
  return changesDropIns || diff.stale.length > 0
}
