// One pass of a change of CAs: a renewal of what the targets make necessary.
import type { Context } from '../../../core/context/context.js'
import type { Role } from '../../../core/folder/model.js'
import type { RolloutOptions } from '../../../core/rollout/roll-out.js'
import type { ControlPlanes } from '../access/control-planes.js'
import type { CaTarget } from '../ca/targets.js'
import { type RenewReport, renewAll } from './all-nodes.js'

export interface PassOptions extends RolloutOptions {
  targets: readonly CaTarget[]
  /** All nodes, without it. */
  role?: Role | undefined
  /** Restart a kubelet even if its upgrade is half done. */
  force?: boolean | undefined
}

/** It skips a node that is there already, so it can be repeated. Afterwards each member's `pki` is current. */
export async function bringToTargets(
  context: Context,
  controlPlanes: ControlPlanes,
  options: PassOptions,
): Promise<RenewReport> {
  // Kubelets rotate their logins between two passes, and a stage may have moved keys.
  await controlPlanes.readAgain()
  const report = await renewAll(context, controlPlanes, await controlPlanes.discover(), {
    ...options,
    force: options.force === true,
    isCaChange: true,
    names: [],
    role: options.role,
    ifNeeded: true,
    resume: false,
    lifetimeMs: undefined,
    sans: undefined,
  })
  // A control plane that has gone away has its own error in the report.
  await controlPlanes.readAgain().catch((error: unknown) => {
    if (!report.nodes.some((node) => node.error)) throw error
  })
  return report
}
