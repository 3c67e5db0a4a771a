import type { ServingRequest } from '../../../core/managers/serving-requests.js'
import { MINUTE } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'

const ERRORS: Record<ServingRequest['state'], [code: string, hint: string]> = {
  pending: ['csr-unanswered', 'Nothing answered: is certlet serve signer running? Start it, and run this again.'],
  denied: [
    'csr-refused',
    "If the node should have that, add it to its --extra-sans, or to the signer's --allow-cidr or --allow-dns-suffix.",
  ],
  approved: ['csr-unsigned', 'Check that kube-controller-manager runs, and signs kubelet-serving requests.'],
  issued: ['no-certificate', 'Raise --timeout.'],
}

/** Adds to a "no-certificate" error what became of the node's CSR. `since` is when the kubelet was restarted. */
export async function explainByCsr(
  client: KubeClient,
  nodeName: string,
  since: number,
  error: CertletError,
): Promise<CertletError> {
  const { whyNotIssued, latestByNode, listServingRequests } = await import('../../../core/managers/serving-requests.js')
  const requests = await listServingRequests(client).catch(() => undefined)
  if (!requests) return error
  const request = latestByNode(requests).get(nodeName)
  // The two clocks may differ a little.
  if (!request || Date.parse(request.created) < since - MINUTE) {
    const hint = "Read the kubelet's log on the node: it must reach the API server."
    return new CertletError(error.code, `${error.message}: it filed no CSR`, hint)
  }
  const [code, hint] = ERRORS[request.state]
  return new CertletError(code, `${error.message}: ${whyNotIssued(request) ?? 'its CSR was signed too late'}`, hint)
}
