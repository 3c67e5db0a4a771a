import type { NodeSpec } from '../../cluster/model.js'
import { asCertletError, CertletError } from '../../errors.js'
import { type Expected, judgeChain } from '../../node/health.js'
import { summarise } from '../result.js'
import type { Run } from '../run.js'
import type { Finding } from '../status.js'
import { lookFromOutside } from './look.js'
import { type Steward, wasCertified } from './steward.js'

/** The node's interfaces cannot be seen from here, so only what the folder and its Node call for is expected. */
export function expectedFromOutside(run: Run, spec: NodeSpec): Expected {
  return run.expectedOf(spec, { reached: [], interfaces: [], dialled: [], apiEndpoint: undefined })
}

export async function examineFromOutside(run: Run, spec: NodeSpec, steward: Steward): Promise<Finding> {
  const memory = run.folder.memory.get(spec.name)
  const absence = steward.absence(memory)
  const seen = wasCertified(steward, memory) ? await lookFromOutside(run, spec).catch(asCertletError) : undefined
  if (seen instanceof CertletError && !absence) {
    return { status: seen.code === 'port-closed' ? 'not-serving' : 'unreachable', detail: seen.message, error: seen }
  }
  if (!Array.isArray(seen)) return { status: 'not-enrolled', ...absence }
  const stale = steward.staleness(memory, seen[0])
  const health =
    absence ?? (stale ? { status: 'stale', detail: stale } : judgeChain(seen, expectedFromOutside(run, spec)))
  return { ...health, certificate: summarise(seen[0]) }
}
