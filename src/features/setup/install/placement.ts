// Keeps the pods on control planes, so that a stolen worker yields neither the CA key nor the renewer's rights.

import { InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { CONTROL_PLANE_LABEL, CONTROL_PLANE_NODES, isReady } from '../../../lib/kube/nodes.js'

/** kubeadm 1.24 also sets the second. */
const USUAL_TAINTS = [
  CONTROL_PLANE_LABEL,
  'node-role.kubernetes.io/master',
  'node.cloudprovider.kubernetes.io/uninitialized',
]
/** Kubernetes sets these on a node that is cordoned or unwell. */
const PASSING_TAINT = /^node\.(cloudprovider\.)?kubernetes\.io\//

export const ON_CONTROL_PLANES = {
  nodeAffinity: {
    requiredDuringSchedulingIgnoredDuringExecution: {
      nodeSelectorTerms: [{ matchExpressions: [{ key: CONTROL_PLANE_LABEL, operator: 'Exists' }] }],
    },
  },
}

export interface Toleration {
  key: string
  operator: 'Exists'
}

/** Tolerates the usual taints, and those that the operator has given the control planes. */
export function tolerationsFor(controlPlanes: readonly unknown[]): Toleration[] {
  const keys = controlPlanes
    .flatMap((node) => listAt(node, 'spec', 'taints'))
    .flatMap((taint) => textAt(taint, 'key') ?? [])
    .filter((key) => !PASSING_TAINT.test(key))
  return [...new Set([...USUAL_TAINTS, 'CriticalAddonsOnly', ...keys])]
    .sort()
    .map((key) => ({ key, operator: 'Exists' }))
}

/** Refuses if no control plane would take a pod, unless the caller will wait for one. */
export async function readTolerations(client: KubeClient, willWait = false): Promise<Toleration[]> {
  const nodes = await client.list(CONTROL_PLANE_NODES, (node) => node)
  if (willWait || nodes.some((node) => isReady(node) && at(node, 'spec', 'unschedulable') !== true))
    return tolerationsFor(nodes)
  const [problem, hint] =
    nodes.length === 0
      ? [`no Node has the label ${CONTROL_PLANE_LABEL}`, 'Label the control planes, as kubeadm does.']
      : ['each one is cordoned or not Ready', 'Uncordon or repair one; kubectl get nodes shows their state.']
  throw new InputError('no-control-plane', `the signer and the renewer run on control planes, and ${problem}`, hint)
}
