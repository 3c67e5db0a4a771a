import { MINUTE } from '../duration.js'
import { CertletError } from '../errors.js'
import type { Csr } from '../kube/csr.js'
import { shorten } from '../text.js'
import type { Run } from './run.js'

interface Filed extends Csr {
  metadata: Csr['metadata'] & { creationTimestamp?: string }
  spec: Csr['spec'] & { username?: string }
}

/** Why a kubelet got no certificate, where Kubernetes can say. `since` is when it was restarted. */
export async function explainSilence(
  { cluster }: Run,
  nodeName: string,
  since: number,
  error: CertletError,
): Promise<CertletError> {
  if (!cluster || error.code !== 'no-certificate') return error
  const { CSRS, conditionOf } = await import('../kube/csr.js')
  const filedAt = ({ metadata }: Filed): number => Date.parse(metadata.creationTimestamp ?? '')
  const ofNode = (item: unknown): Filed | undefined => {
    const csr = item as Filed
    const isServing = csr.spec?.signerName === 'kubernetes.io/kubelet-serving'
    // The two clocks may differ a little.
    return isServing && csr.spec.username === `system:node:${nodeName}` && filedAt(csr) > since - MINUTE
      ? csr
      : undefined
  }
  const filed = await cluster.client.list(CSRS, ofNode).catch(() => undefined)
  if (!filed) return error
  const because = (code: string, why: string, hint: string) => new CertletError(code, `${error.message}: ${why}`, hint)
  const csr = filed.sort((a, b) => filedAt(a) - filedAt(b)).at(-1)
  if (!csr)
    return because(error.code, 'it filed no CSR', "Read the kubelet's log on the node: it must reach the API server.")
  const { name } = csr.metadata
  const refusal = conditionOf(csr, 'Denied', 'Failed')
  if (refusal) {
    const said = shorten([refusal.reason, refusal.message].filter(Boolean).join(': '), 400)
    const hint =
      "If the node should have that, add it to the node's --extra-sans or to the signer's --allow-cidr or --allow-dns-suffix."
    return because('csr-refused', `its CSR ${name} was ${refusal.type.toLowerCase()} (${said})`, hint)
  }
  if (csr.status?.certificate) return because(error.code, `its CSR ${name} was signed too late`, 'Raise --timeout.')
  if (conditionOf(csr, 'Approved')) {
    const hint = 'Check that kube-controller-manager runs, and signs kubelet-serving requests.'
    return because('csr-unsigned', `its CSR ${name} was approved, and nothing signed it`, hint)
  }
  return because(
    'csr-unanswered',
    `nothing answered its CSR ${name}`,
    'Is certlet serve signer running? Start it, and run this again.',
  )
}
