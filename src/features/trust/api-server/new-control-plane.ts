import type { Context } from '../../../core/context/context.js'
import type { CaFacts, Facts } from '../../../core/node/facts.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { formatDuration } from '../../../lib/duration.js'
import { ApiServerChange } from './change.js'
import { API_SERVER_TIMEOUT_MS, failureOf } from './control-planes.js'
import { filesToVerify } from './desired-files.js'
import { inspectApiServer } from './inspect.js'

/**
 * A control plane that joined by kubeadm alone has started on an empty bundle, and rejects every kubelet.
 * This gives its API server the bundle and restarts it. Returns the node's CA files as they are then.
 */
export async function fillEmptyBundle(
  context: Context,
  node: RemoteNode,
  facts: Facts,
  task: NodeTask,
): Promise<CaFacts> {
  const server = await inspectApiServer(node, API_SERVER_TIMEOUT_MS)
  const wish = server?.running && (await filesToVerify(node, server, context.cas))
  if (!server || !wish) return facts.ca
  await task.takeTurn()
  const now = await node.inspect()
  // A kubelet that was left on its earlier certificate would prove nothing.
  const waiting = context.folder.state.get(node.spec.name).awaitingRestart !== undefined
  const witness = waiting ? undefined : context.cluster.node(node.spec.name)?.name
  const change = new ApiServerChange(node, now, server, wish, {
    timeoutMs: API_SERVER_TIMEOUT_MS,
    proofNode: witness,
    repairing: true,
  })
  const failure = failureOf(await task.apply(change))
  if (failure) throw failure
  const away = change.awayMs === undefined ? '' : `, and was away for ${formatDuration(change.awayMs)}`
  task.warnings.push(`its API server lacked the bundle, so it was restarted${away}`)
  return { ...facts.ca, apiBundle: wish.bundle }
}
