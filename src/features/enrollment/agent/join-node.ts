import { refuseUnmanageable } from '../../../core/node/guards.js'
import { PairChange } from '../../../core/node/pair-change.js'
import { type NodeResult, resultOf } from '../../../core/rollout/result.js'
import { asCertletError } from '../../../lib/errors.js'
import type { Agent } from './agent.js'
import type { ClientPlace } from './client-credentials.js'
import { awaitNode, awaitsKubeadm, startWithKubeadm } from './join.js'

/** Follows an enrollment that found the kubelet stopped: starts it if that is kubeadm's job, and proves what it serves. */
export async function becomeNode(agent: Agent, place: ClientPlace, enrolled: NodeResult): Promise<NodeResult> {
  const { node, options } = agent
  if (enrolled.error || !options.restart || !awaitsKubeadm(place)) return enrolled
  if (options.readOnly) {
    const others = (enrolled.plan ?? []).filter((step) => step !== 'leave the kubelet stopped')
    return { ...enrolled, detail: undefined, plan: [...others, 'have kubeadm configure and start the kubelet'] }
  }
  try {
    agent.step('starting the kubelet')
    if (!(await startWithKubeadm(place, options.timeoutMs))) {
      agent.warnings.push('kubeadm is not on the PATH, so the kubelet is yours to configure and start')
      return enrolled
    }
    agent.step('waiting for the Node')
    await awaitNode(place, options.timeoutMs)
    agent.step('proving')
    const facts = await node.inspect()
    // Only now is the cluster's kubelet configuration known.
    refuseUnmanageable(facts, node.settings)
    const installed = { generation: facts.current, chain: facts.installed.chain }
    const proof = await new PairChange(node, facts, installed, true).prove()
    return { ...enrolled, ...resultOf(place.name, { state: 'proven', proof }, 'rotated'), detail: 'it is now a Node' }
  } catch (error) {
    return { ...enrolled, detail: undefined, error: asCertletError(error) }
  }
}
