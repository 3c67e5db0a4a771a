// The kubelets' serving CSRs. Kubernetes keeps a decided CSR for an hour, and a pending one for a day.

import type { KubeClient } from '../../lib/kube/client.js'
import { CSRS } from '../../lib/kube/csr.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { printable, shorten } from '../../lib/text.js'
import { nodeOfUser } from '../../lib/x509/subject.js'

const SIGNER = 'kubernetes.io/kubelet-serving'
const MAX_MESSAGE = 300

export interface ServingRequest {
  name: string
  user: string | undefined
  /** RFC 3339, to the second. */
  created: string
  state: 'pending' | 'approved' | 'issued' | 'denied'
  /** Of its approval or denial. */
  reason: string | undefined
  message: string | undefined
}

export function listServingRequests(client: KubeClient): Promise<ServingRequest[]> {
  return client.list(`${CSRS}?fieldSelector=spec.signerName%3D${SIGNER}`, (item) => {
    if (at(item, 'spec', 'signerName') !== SIGNER) return undefined
    const conditions = listAt(item, 'status', 'conditions')
    const of = (type: string): unknown => conditions.find((each) => at(each, 'type') === type)
    const refusal = of('Denied') ?? of('Failed')
    const decision = refusal ?? of('Approved')
    const granted = at(item, 'status', 'certificate') ? 'issued' : 'approved'
    return {
      name: textAt(item, 'metadata', 'name') ?? '',
      user: textAt(item, 'spec', 'username'),
      created: textAt(item, 'metadata', 'creationTimestamp') ?? '',
      state: refusal ? 'denied' : decision ? granted : 'pending',
      reason: textAt(decision, 'reason'),
      message: textAt(decision, 'message')?.slice(0, MAX_MESSAGE),
    }
  })
}

export const isByCertlet = ({ reason }: ServingRequest): boolean => reason?.startsWith('Certlet') === true

/** Each Node's latest request, by the Node's name. Within one second, an issued one counts as the later. */
export function latestByNode(requests: readonly ServingRequest[]): Map<string, ServingRequest> {
  const rank = ({ created, state }: ServingRequest): string => `${created} ${Number(state === 'issued')}`
  const inOrder = requests.toSorted((a, b) => Number(rank(a) > rank(b)) - Number(rank(a) < rank(b)))
  const latest = new Map<string, ServingRequest>()
  for (const request of inOrder) {
    const node = nodeOfUser(request.user)
    if (node !== undefined) latest.set(node, request)
  }
  return latest
}

export const whyDenied = ({ reason, message }: ServingRequest): string =>
  printable(message || shorten(reason ?? 'no reason is given'))

/** Undefined if the certificate was issued. */
export function whyNotIssued(request: ServingRequest | undefined): string | undefined {
  if (!request || request.state === 'issued') return undefined
  const csr = `its CSR ${printable(shorten(request.name))}`
  if (request.state === 'denied') return `${csr} was denied: ${whyDenied(request)}`
  return request.state === 'pending' ? `${csr} is pending` : `${csr} is approved, and nothing has signed it`
}
