// What is left to do once a change of proxy has restarted a kubelet.
import { awaitHandshake, shows } from '../../node/pair-change.js'
import { lookIfListening, Probe } from '../../node/probe.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { INTERRUPTED } from '../interrupted.js'
import type { NodeResult } from '../result.js'
import type { Run } from '../run.js'
import type { Visit } from '../visit.js'

/** An interrupted run made the change, and only the proof and the wait are left. */
export async function complete(run: Run, node: RemoteNode, visit: Visit): Promise<NodeResult> {
  const { name } = node.spec
  const facts = await node.inspect()
  if (!facts.listener) return { name, outcome: 'installed', detail: INTERRUPTED }
  await awaitHandshake(new Probe(node, facts), node.line.timeoutMs)
  await visit.settleAgain({ node, units: ['kubelet'] })
  await noteServed(run, node)
  return { name, outcome: 'changed', detail: INTERRUPTED }
}

/** A restart also serves a certificate that was installed without one. */
export async function noteServed({ folder, holders }: Run, node: RemoteNode): Promise<void> {
  const { name } = node.spec
  const { awaitingRestart } = folder.memory.get(name)
  if (awaitingRestart === undefined) return
  const facts = await node.inspect()
  const served = await lookIfListening(node, facts)
  if (served?.chain[0].serial !== awaitingRestart || !shows(served, facts.installed.chain)) return
  const sans = [...served.chain[0].sans]
  holders.set(name, sans)
  await folder.memory.update(name, { sans, awaitingRestart: undefined })
}
