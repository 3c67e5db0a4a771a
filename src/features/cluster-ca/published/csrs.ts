import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import {
  CSRS,
  type Csr,
  conditionOf,
  csrPath,
  deleteCsr,
  KUBELET_CLIENT_SIGNER,
  KUBELET_SERVING_SIGNER,
} from '../../../lib/kube/csr.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import { listAt } from '../../../lib/kube/json.js'
import { listed, printable } from '../../../lib/text.js'

/** What the controller manager signs for. A serving certificate can pass for the API server's, so it counts too. */
const CLUSTER_SIGNERS = [
  'kubernetes.io/kube-apiserver-client',
  'kubernetes.io/legacy-unknown',
  KUBELET_CLIENT_SIGNER,
  KUBELET_SERVING_SIGNER,
]

const canBeSigned = (csr: Csr): boolean =>
  CLUSTER_SIGNERS.includes(csr.spec.signerName) && !csr.status?.certificate && !conditionOf(csr, 'Denied', 'Failed')

const listUnsigned = (api: KubeClient): Promise<Csr[]> =>
  api.list(CSRS, (item) => (canBeSigned(item as Csr) ? (item as Csr) : undefined))

const nameOf = ({ metadata }: Csr): string => metadata.name ?? ''

/**
 * Deletes the requests that an old login may have filed, before the new CA could sign them. A kubelet whose request
 * is deleted files another. Returns their names.
 */
export async function deleteUnsignedCsrs(api: KubeClient): Promise<string[]> {
  const unsigned = await listUnsigned(api)
  if (unsigned.length === 0) return []
  for (const csr of unsigned) await remove(api, csr)
  const deleted = new Set(unsigned.map(({ metadata }) => metadata.uid))
  const left = (await listUnsigned(api)).filter(({ metadata }) => deleted.has(metadata.uid))
  if (left.length === 0) return unsigned.map(nameOf).map(printable)
  throw new CertletError(
    'csr-not-deleted',
    `these CSRs were not deleted, and the new CA would sign them: ${printable(listed(left.map(nameOf)))}`,
    'Deny each with: kubectl certificate deny CSR. If it is approved, find the webhook that keeps it. Then run this again.',
  )
}

async function remove(api: KubeClient, csr: Csr): Promise<void> {
  try {
    // A finalizer keeps a deleted request in place, where it can still be signed.
    if (listAt(csr.metadata, 'finalizers').length > 0)
      await api.patch(csrPath(nameOf(csr)), 'merge', { metadata: { finalizers: null } })
    await deleteCsr(api, csr)
  } catch (error) {
    if (!hasStatus(error, 404, 409)) throw error
  }
}
