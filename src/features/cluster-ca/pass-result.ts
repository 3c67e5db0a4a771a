// What a pass over the nodes has achieved. Shared by extend and rotate.
import type { NodeResult, RunReport } from '../../core/rollout/result.js'
import type { ControlPlanes } from '../cluster-certs/index.js'

export const isMissed = ({ error, outcome }: NodeResult): boolean => error !== undefined || outcome === 'not-started'

/** It asks for the Nodes again: a run that began with the API down has learned of other control planes only since. */
export async function areControlPlanesDone(controlPlanes: ControlPlanes, { nodes }: RunReport): Promise<boolean> {
  const { unseen, apiError } = await controlPlanes.discover()
  const { members, unreachable } = controlPlanes
  if (apiError || unreachable.length > 0 || unseen.some(({ role }) => role === 'control-plane')) return false
  return members.every(({ spec }) => nodes.some((node) => node.name === spec.name && !isMissed(node)))
}
