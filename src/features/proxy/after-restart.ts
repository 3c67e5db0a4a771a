// What is left to do once a change of proxy has restarted a kubelet.

import type { Context } from '../../core/context/context.js'
import { awaitHandshake, shows } from '../../core/node/pair-change.js'
import { lookIfListening, Probe } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { INTERRUPTED } from '../../core/rollout/interrupted.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import type { NodeResult } from '../../core/rollout/result.js'

/** An interrupted run made the change, and only the proof and the wait are left. */
export async function complete(context: Context, node: RemoteNode, task: NodeTask): Promise<NodeResult> {
  const { name } = node.spec
  const facts = await node.inspect()
  if (!facts.listener) return { name, outcome: 'installed', detail: INTERRUPTED }
  await awaitHandshake(new Probe(node, facts), node.options.timeoutMs)
  await task.settleAgain({ node, units: ['kubelet'] })
  await noteServed(context, node)
  return { name, outcome: 'changed', detail: INTERRUPTED }
}

/** A restart also serves a certificate that was installed without one. */
export async function noteServed({ folder, sans: planner }: Context, node: RemoteNode): Promise<void> {
  const { name } = node.spec
  const { awaitingRestart } = folder.state.get(name)
  if (awaitingRestart === undefined) return
  const facts = await node.inspect()
  const served = await lookIfListening(node, facts)
  if (served?.chain[0].serial !== awaitingRestart || !shows(served, facts.installed.chain)) return
  const sans = [...served.chain[0].sans]
  planner.owners.set(name, sans)
  await folder.state.update(name, { sans, awaitingRestart: undefined })
}
