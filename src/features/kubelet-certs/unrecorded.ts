import type { Context } from '../../core/context/context.js'
import { CONCURRENCY } from '../../core/context/node-connections.js'
import type { StatusResult } from '../../core/managers/node-status.js'
import { unrecordedNodes, unrecordedSignerNodes } from '../../core/managers/signer-nodes.js'
import { COVERAGE_UNKNOWN } from '../../core/rollout/coverage.js'
import { inParallel } from '../../core/rollout/limits.js'
import type { Coverage } from '../../core/rollout/result.js'

export interface Unrecorded extends Coverage {
  /** Those that a signer serves. */
  signed: (StatusResult & { name: string })[]
}

export const NOT_ASKED: Unrecorded = { ...COVERAGE_UNKNOWN, signed: [] }

export async function checkUnrecordedNodes(context: Context): Promise<Unrecorded> {
  if (!context.cluster.api) return { ...NOT_ASKED, clusterError: context.cluster.error }
  const unknown = new Set(unrecordedNodes(context).map(({ name }) => name))
  const found: Unrecorded = { ...NOT_ASKED, unseenNodes: [], signed: [] }
  for (const { name, finding } of await checkSignerNodes(context)) {
    if (finding === 'unknown') continue
    unknown.delete(name)
    if (finding === 'unseen') found.unseenNodes.push(name)
    else found.signed.push({ name, ...finding })
  }
  // No certificate can hold their names, so clients that verify will never accept them.
  return { ...found, unknownNodes: [...unknown, ...context.cluster.api.misnamed] }
}

async function checkSignerNodes(
  context: Context,
): Promise<{ name: string; finding: StatusResult | 'unseen' | 'unknown' }[]> {
  const specs = await unrecordedSignerNodes(context)
  if (specs.length === 0) return []
  const { SignerNodeStatus } = await import('./signer-node-status.js')
  const status = new SignerNodeStatus(context)
  const { progress } = context
  progress.begin(specs.length)
  return inParallel(specs, CONCURRENCY, async (spec) => {
    const finding = await status.checkUnrecorded(spec).finally(() => progress.finish(spec.name))
    return { name: spec.name, finding }
  })
}
