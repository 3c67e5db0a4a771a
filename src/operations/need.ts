import type { NodeMemory } from '../cluster/model.js'
import type { Facts } from '../node/facts.js'
import { type Expected, isExpiring, judgeChain, judgeServed } from '../node/health.js'
import type { Sighting } from '../node/probe.js'

export interface Need {
  renew: boolean
  reason: string
}

export interface NeedPolicy {
  /** Whether a new kubelet version alone calls for a new certificate. */
  onUpgrade: boolean
  /** Whether a certificate that was installed without a restart on purpose may go on waiting for one. */
  leaveInstalled: boolean
}

/** Whether a node needs a new certificate, and why or why not. */
export function judgeNeed(
  facts: Facts,
  served: Sighting | undefined,
  expected: Expected,
  memory: NodeMemory,
  policy: NeedPolicy,
): Need {
  const [leaf, ...rest] = facts.installed.chain
  const installedIsFine = leaf && !facts.installed.broken && judgeChain([leaf, ...rest], expected).status === 'ok'
  if (!served) {
    return !facts.listener && installedIsFine
      ? { renew: false, reason: 'its certificate is in place, and the kubelet is not running' }
      : { renew: true, reason: 'not-serving' }
  }
  const { status, detail } = judgeServed(served, facts.installed, expected)
  const deliberate = status === 'stale' && installedIsFine && memory.awaitingRestart === leaf.serial
  if (deliberate && policy.leaveInstalled && !isExpiring(served.chain[0], expected.now)) {
    return { renew: false, reason: 'a new certificate is waiting for the next restart' }
  }
  if (status !== 'ok') return { renew: true, reason: `${status}: ${detail}` }
  const [then, now] = [memory.kubeletVersion, facts.kubelet.version]
  return policy.onUpgrade && then && now && then !== now
    ? { renew: true, reason: `the kubelet went from ${then} to ${now}` }
    : { renew: false, reason: 'its certificate is fine' }
}
