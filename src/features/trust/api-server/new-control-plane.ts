import type { Context } from '../../../core/context/context.js'
import type { CaFacts, Facts } from '../../../core/node/facts.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { formatDuration } from '../../../lib/duration.js'
import { API_SERVER_TIMEOUT_MS, restartChange } from './change.js'
import { filesToVerify } from './desired-files.js'
import { inspectApiServer } from './inspect.js'
import { awayMsOf, failureOf } from './update.js'

/**
 * A control plane that joined by kubeadm alone has started on an empty bundle, and rejects every kubelet.
 * This gives its API server the bundle and restarts it. Returns the node's CA files as they are afterwards.
 */
export async function fillEmptyBundle(
  { cas, folder, cluster }: Pick<Context, 'cas' | 'folder' | 'cluster'>,
  node: RemoteNode,
  facts: Facts,
  task: NodeTask,
): Promise<CaFacts> {
  const { name } = node.spec
  const server = await inspectApiServer(node, API_SERVER_TIMEOUT_MS)
  const desired = server?.running && (await filesToVerify(node, server, cas))
  if (!server || !desired) return facts.ca
  await task.waitForSlot()
  // A kubelet that still serves its earlier certificate would prove nothing.
  const proofNode = folder.state.get(name).awaitingRestart === undefined ? cluster.node(name)?.name : undefined
  const target = { node, facts: await node.inspect(), server, timeoutMs: API_SERVER_TIMEOUT_MS, proofNode }
  const applied = await task.apply(restartChange(target, desired, true))
  const failure = failureOf(applied)
  if (failure) throw failure
  const awayMs = awayMsOf(applied)
  const away = awayMs === undefined ? '' : `, and was away for ${formatDuration(awayMs)}`
  task.warnings.push(`its API server lacked the bundle, so it was restarted${away}`)
  return { ...facts.ca, apiBundle: desired.bundle }
}
