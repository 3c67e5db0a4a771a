import { wishToRestore } from '../../node/api-server-wish.js'
import type { Run } from '../run.js'
import { changePlane, type Plane } from './control-planes.js'

/** Puts the backup back on each of these control planes whose API server is down. Returns what it did. */
export async function restoreBackups(run: Run, planes: readonly Plane[], timeoutMs: number): Promise<string[]> {
  const notices: string[] = []
  for (const plane of planes) {
    const wish = plane.ready ? undefined : wishToRestore(plane.server)
    if (!wish) continue
    await changePlane(run, { ...plane, wish }, { timeoutMs, witness: undefined, repairing: true })
    const done = run.options.readOnly ? 'would first be' : 'was'
    notices.push(
      `${plane.spec.name}: its API server was down after a failed change, so the earlier manifest ${done} put back`,
    )
  }
  return notices
}
