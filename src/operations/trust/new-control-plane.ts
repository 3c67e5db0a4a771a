import { formatDuration } from '../../duration.js'
import { inspectApiServer } from '../../node/api-server.js'
import { ApiServerChange } from '../../node/api-server-change.js'
import { wishToVerify } from '../../node/api-server-wish.js'
import type { CaFacts, Facts } from '../../node/facts.js'
import type { RemoteNode } from '../../node/remote-node.js'
import type { Run } from '../run.js'
import type { Visit } from '../visit.js'
import { API_SERVER_TIMEOUT_MS, failureOf } from './control-planes.js'

/**
 * A control plane that joined by kubeadm alone has started on an empty bundle, and rejects every kubelet.
 * This gives its API server the bundle and restarts it. Returns the node's CA files as they are then.
 */
export async function fillEmptyBundle(run: Run, node: RemoteNode, facts: Facts, visit: Visit): Promise<CaFacts> {
  const server = await inspectApiServer(node, API_SERVER_TIMEOUT_MS)
  const wish = server?.running && (await wishToVerify(node, server, run.cas))
  if (!server || !wish) return facts.ca
  await visit.takeTurn()
  const now = await node.inspect()
  // A kubelet that was left on its earlier certificate would prove nothing.
  const waiting = run.folder.memory.get(node.spec.name).awaitingRestart !== undefined
  const witness = waiting ? undefined : run.kubeNode(node.spec.name)?.name
  const change = new ApiServerChange(node, now, server, wish, {
    timeoutMs: API_SERVER_TIMEOUT_MS,
    witness,
    repairing: true,
  })
  const failure = failureOf(await visit.apply(change))
  if (failure) throw failure
  const away = change.awayMs === undefined ? '' : `, and was away for ${formatDuration(change.awayMs)}`
  visit.warnings.push(`its API server lacked the bundle, so it was restarted${away}`)
  return { ...facts.ca, apiBundle: wish.bundle }
}
