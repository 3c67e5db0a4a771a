import type { CertificateManager } from './certificate-manager.js'

const ASK_ANEW = 'from this folder: certlet certs rotate --include-signer NAME'

/** For a node that certlet cannot log in to. */
export const BY_HAND =
  "on the node: delete kubelet-server-current.pem in the kubelet's pki folder, and restart the kubelet"

/** A kubelet with serverTLSBootstrap. The folder has no record of what it was given: a signer in a pod keeps none. */
export const signer: CertificateManager = {
  occasion: 'when its kubelet next asks the signer, at 70–90% of the life of its certificate',
  mend: ASK_ANEW,
  replace: ASK_ANEW,
  rescue: ASK_ANEW,
  begin: 'where it can reach the cluster: certlet serve signer',
  revival: () => undefined,
  absence: () => undefined,
  staleness: () => undefined,
  issuers: () => [],
  // It asks through the API server, which no kubelet CA has a part in.
  lacks: () => false,
}
