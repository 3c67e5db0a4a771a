// The steps that follow once a change of proxy has restarted a kubelet.
import type { Context } from '../../core/context/context.js'
import { awaitHandshake, handshakeIfListening, KubeletProbe, servesChain } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { INTERRUPTED } from '../../core/rollout/interrupted.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'

/** An interrupted run made the change, so only the proof and the wait for the node's pods are left. */
export async function finishInterrupted(context: Context, node: RemoteNode, task: NodeTask): Promise<NodeResult> {
  const { name } = node.spec
  const facts = await node.inspect()
  if (!facts.listener) return { name, outcome: 'installed', detail: INTERRUPTED }
  await awaitHandshake(new KubeletProbe(node, facts), node.options.timeoutMs)
  await task.watchAgain({ node, units: ['kubelet'] })
  await recordServedCertificate(context, node)
  return { name, outcome: 'changed', detail: INTERRUPTED }
}

/** After the restart, the kubelet also serves a certificate that was installed with --no-restart. */
export async function recordServedCertificate(
  { folder, sans: planner }: Pick<Context, 'folder' | 'sans'>,
  node: RemoteNode,
): Promise<void> {
  const { name } = node.spec
  const { awaitingRestart } = folder.state.get(name)
  if (awaitingRestart === undefined) return
  const facts = await node.inspect()
  const served = await handshakeIfListening(node, facts)
  if (served?.chain[0].serial !== awaitingRestart || !servesChain(served, facts.installed.chain)) return
  const sans = [...served.chain[0].sans]
  planner.owners.set(name, sans)
  await folder.state.update(name, { sans, awaitingRestart: undefined })
}
