// Which CA signs a leaf's replacement, and what follows the new certificate in its file.
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaTarget, casOfTarget, targetFor } from '../ca/targets.js'
import { caCertificatesOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import type { ControlPlaneAuthority } from './authority.js'
import { WRITE_LOGIN_ANEW } from './earlier-key.js'

export interface Issuers {
  authority: ControlPlaneAuthority
  targets: readonly CaTarget[]
}

export interface Issuer {
  ca: Certificate
  /** What follows the leaf in its file. */
  intermediates: Certificate[]
}

// Without the cluster's configuration, kubeadm would leave out the names in certSANs.
const WRITE_ANEW = "move it away and have kubeadm init phase write a new one, with the cluster's --config."

/** The cluster's CAs, past and present. */
export function knownClusterCas({ authority, targets }: Issuers): Certificate[] {
  const target = targetFor(targets, 'ca')
  return [...(target ? casOfTarget(target) : []), ...authority.clusterCas]
}

export function issuerFor(pki: NodePki, leaf: Leaf, issuers: Issuers): Issuer {
  if (leaf.name === 'kubelet.conf') return { ca: loginIssuer(pki, leaf, issuers), intermediates: [] }
  const earlier = earlierCertificate(leaf)
  const target = targetFor(issuers.targets, leaf.ca)
  if (target && casOfTarget(target).some((ca) => earlier.isSignedBy(ca)))
    return { ca: target.signer, intermediates: leaf.name === 'apiserver' ? target.servedChain : [] }
  // A certificate's subject and names are copied only if its CA signed them.
  const ca = caCertificatesOf(pki, leaf.ca).find((trusted) => earlier.isSignedBy(trusted))
  if (ca) return { ca, intermediates: leaf.chain.slice(1) }
  throw new CertletError(
    'not-signed-by-ca',
    `${printable(leaf.path)} is not signed by this node's ${leaf.ca}: its issuer is ${quoted(earlier.issuer)}`,
    `Renew it with whatever issued it, or ${WRITE_ANEW}`,
  )
}

function loginIssuer(pki: NodePki, login: Leaf, issuers: Issuers): Certificate {
  refuseLostKubeconfig(pki, login)
  const cas = knownClusterCas(issuers)
  if (cas[0] && sharesCa(caCertificatesOf(pki, 'ca'), cas)) return cas[0]
  throw otherCluster(login.path)
}

export function otherCluster(path: string): CertletError {
  return new CertletError(
    'other-cluster',
    `${printable(path)} does not trust this cluster's CA, so the node may belong to another cluster`,
    'Check that it is the right host. To move it to this cluster, run kubeadm reset and kubeadm join there.',
  )
}

/** A lost pair can be replaced. Only the kubeconfig says which server and CA the kubelet is to use. */
function refuseLostKubeconfig({ components }: NodePki, { path, problem, chain, storage }: Leaf): void {
  if (chain.length > 0 || storage.kind === 'files') return
  // A control plane must do without the API, which may be down.
  const onControlPlane =
    'move away what is left of it, and run there: kubeadm init phase kubeconfig kubelet --node-name NAME'
  throw new CertletError(
    'unrenewable',
    `its kubelet's login cannot be renewed: ${problem ?? `${printable(path)} holds no certificate`}`,
    `Restore it from a backup, or ${components.length > 0 ? onControlPlane : WRITE_LOGIN_ANEW}`,
  )
}

export function earlierCertificate({ path, problem, chain: [earlier] }: Leaf): Certificate {
  if (earlier && !earlier.isCa) return earlier
  const cause = earlier ? "it is a CA's own certificate" : (problem ?? 'it holds no certificate')
  throw new CertletError(
    'unrenewable',
    `${printable(path)} cannot be renewed: ${cause}`,
    `Restore it from a backup, or ${WRITE_ANEW}`,
  )
}
