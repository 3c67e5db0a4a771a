import { type Certificate, parseCertificates } from '../../lib/x509/certificate.js'
import type { RemoteNode } from './remote-node.js'

export interface Membership {
  /** By which its kubelet verifies the API server. Empty on a machine that has not joined. */
  clusterCas: Certificate[]
  /** New at each boot, and published by the kubelet in its Node. */
  bootId: string | undefined
}

export async function readMembership(node: RemoteNode): Promise<Membership> {
  const reply = await node.run({ entry: 'inspect_membership', uses: ['membership'] })
  const embedded = Buffer.from(reply.text('ca-data') ?? '', 'base64').toString()
  return { clusterCas: [...reply.certificates('ca'), ...parseCertificates(embedded)], bootId: reply.text('boot-id') }
}
