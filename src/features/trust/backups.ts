import type { Context } from '../../core/context/context.js'
import { type ControlPlaneNode, updateApiServer } from './api-server/control-planes.js'
import { wishToRestore } from './api-server/desired-files.js'

/** Puts the backup back on each of these control planes whose API server is down. Returns what it did. */
export async function restoreBackups(
  context: Context,
  planes: readonly ControlPlaneNode[],
  timeoutMs: number,
): Promise<string[]> {
  const notices: string[] = []
  for (const plane of planes) {
    const wish = plane.ready ? undefined : wishToRestore(plane.server)
    if (!wish) continue
    await updateApiServer(context, { ...plane, desired: wish }, { timeoutMs, proofNode: undefined, repairing: true })
    const done = context.dryRun ? 'would first be' : 'was'
    notices.push(
      `${plane.spec.name}: its API server was down after a failed change, so the earlier manifest ${done} put back`,
    )
  }
  return notices
}
