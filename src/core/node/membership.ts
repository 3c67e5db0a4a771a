import type { Certificate } from '../../lib/x509/certificate.js'
import { readClusterCas } from './kubelet-login.js'
import type { RemoteNode } from './remote-node.js'

export interface Membership {
  /** The CAs by which its kubelet verifies the API server. Empty on a machine that has not joined. */
  clusterCas: Certificate[]
  /** New at each boot, and published by the kubelet in its Node. */
  bootId: string | undefined
}

export async function readMembership(node: RemoteNode): Promise<Membership> {
  const reply = await node.run({ entry: 'inspect_membership', uses: ['membership'] })
  return { clusterCas: readClusterCas(reply.about('kubeconfig')), bootId: reply.text('boot-id') }
}
