import type { CertificateManager } from './certificate-manager.js'

const ROTATE_HINT = 'from this folder: certlet certs rotate --include-signer NAME'

/** For a node that certlet cannot log in to. */
export const MANUAL_RENEWAL_HINT =
  "on the node: delete kubelet-server-current.pem in the kubelet's pki folder, and restart the kubelet"

/** A kubelet with serverTLSBootstrap. The folder has no record of what it was given: a signer in a pod keeps none. */
export const signerManager: CertificateManager = {
  nextRenewal: 'when its kubelet next asks the signer, at 70–90% of the life of its certificate',
  repairHint: ROTATE_HINT,
  replaceHint: ROTATE_HINT,
  newCaHint: ROTATE_HINT,
  setupHint: 'where it can reach the cluster: certlet serve signer',
  reenrollHint: () => undefined,
  notEnrolled: () => undefined,
  whyStale: () => undefined,
  issuers: () => [],
  // It asks through the API server, which no kubelet CA has a part in.
  lacksCa: () => false,
}
