import type { Plan } from '../cluster/inventory/plan.js'
import type { NodeSpec } from '../cluster/model.js'
import { refuseLosingLastKey } from './ca-sync.js'
import type { Run } from './run.js'

export interface Parting {
  pruned: NodeSpec[]
  /** Pruned nodes that may keep the CA key: an import reaches no node, so it cannot take it back. */
  abandoned: string[]
  /** Nodes that become workers and hold the key until they are next served. */
  demoted: string[]
}

/** Who leaves, or stops being a control plane. Refuses if the last known copy of the CA key would go with them. */
export async function planParting(
  run: Run,
  plan: Plan,
  prune: boolean,
  caKeyFile: string | undefined,
): Promise<Parting> {
  const { memory } = run.folder
  const pruned = prune ? plan.absent : []
  const demoted = plan.planned
    .filter(({ node, before }) => before?.role === 'control-plane' && node.role === 'worker')
    .map(({ node }) => node)
    .filter(({ name }) => memory.get(name).holdsCaKey)
  const losing = [...pruned.filter(({ name }) => memory.get(name).holdsCaKey), ...demoted]
  await refuseLosingLastKey(run, losing, caKeyFile)
  const abandoned = pruned.filter(({ name, role }) => {
    const { holdsCaKey, pin } = memory.get(name)
    return holdsCaKey || (role === 'control-plane' && pin !== undefined)
  })
  return { pruned, abandoned: abandoned.map(({ name }) => name), demoted: demoted.map(({ name }) => name) }
}
