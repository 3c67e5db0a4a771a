// Whether a Node's kubelet can be expected to start a pod.
import { SECOND } from '../../duration.js'
import type { KubeClient } from '../../kube/client.js'
import { textAt } from '../../kube/json.js'
import { isSilent, nodePath, readNode } from '../../kube/nodes.js'
import { leasePath } from '../../kube/object.js'
import { podUnreachable } from './failures.js'

/** A kubelet renews its Lease every 10 s, for this long. */
const LEASE_MS = 40 * SECOND

/** Undefined if the Node's Lease cannot be read. */
export async function isKubeletAlive(client: KubeClient, name: string): Promise<boolean | undefined> {
  const lease = await client.find(leasePath('kube-node-lease', encodeURIComponent(name))).catch(() => undefined)
  const renewed = textAt(lease, 'spec', 'renewTime')
  return renewed === undefined ? undefined : Date.now() - Date.parse(renewed) < LEASE_MS
}

/** A Node that is not Ready for another reason, such as a missing network plugin, still runs this pod. */
export async function readUsableNode(client: KubeClient, name: string): Promise<unknown> {
  const node = await client.find(nodePath(name))
  if (node === undefined) {
    const hint = 'Check the name with: kubectl get nodes. A machine that has not joined needs SSH: use --via ssh.'
    throw podUnreachable(name, 'the cluster has no such Node', hint)
  }
  if (readNode(node).windows) throw podUnreachable(name, 'it runs Windows', 'certlet manages Linux nodes only.')
  // After an API server's restart, the controller manager can take a live kubelet for silent.
  if (isSilent(node) && !(await isKubeletAlive(client, name)))
    throw podUnreachable(name, 'it is NotReady, and its kubelet does not report')
  return node
}
