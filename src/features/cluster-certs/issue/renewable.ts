// What must hold before a key is made. Nothing here asks a node.
import { CertletError } from '../../../lib/errors.js'
import { listed, printable, quoted } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { caCertificatesOf, certificateFileOf, keyFileOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { type ControlPlaneAuthority, keyMismatch, noOpenssl } from './authority.js'
import { nodeOfLogin, WRITE_LOGIN_ANEW } from './earlier-key.js'

const TOKEN_KEY_FLAGS = [
  'service-account-key-file',
  'service-account-signing-key-file',
  'service-account-private-key-file',
]

// Without the cluster's configuration, kubeadm would leave out the names in certSANs.
const WRITE_ANEW = "move it away and have kubeadm init phase write a new one, with the cluster's --config."

/** Refuses leaves that cannot be renewed. With `nodeName`, also a kubelet's login that is another Node's. */
export function refuseUnrenewable(
  pki: NodePki,
  leaves: readonly Leaf[],
  authority: ControlPlaneAuthority,
  nodeName?: string,
): void {
  if (leaves.length === 0) return
  if (!pki.facts.hasOpenssl) throw noOpenssl()
  const mismatched = pki.cas.find(({ name, key }) => key && !key.matches && leaves.some(({ ca }) => ca === name))
  if (mismatched) throw keyMismatch(mismatched)
  const unsignable = leaves.flatMap((leaf) => {
    const why = authority.whyCannotSign(issuerFor(pki, leaf, authority))
    return why ? { name: leaf.name, why } : []
  })
  if (unsignable[0]) throw cannotSign(unsignable, unsignable[0].why)
  for (const leaf of leaves) {
    refuseSharedKey(pki, leaf)
    if (leaf.name === 'kubelet.conf' && nodeName !== undefined) refuseOtherNode(leaf, nodeName, authority.clusterCas)
  }
}

/** Names every leaf that cannot be signed, under its cause. */
function cannotSign(all: readonly { name: string; why: CertletError }[], { code, hint }: CertletError): CertletError {
  const causes = [...new Set(all.map(({ why }) => why.message))].map((cause) => {
    const names = all.filter(({ why }) => why.message === cause).map(({ name }) => name)
    return `${listed(names, all.length)} cannot be signed: ${cause}`
  })
  return new CertletError(code, causes.join('; '), hint)
}

/** The CA that is to sign a leaf's replacement. */
export function issuerFor(pki: NodePki, leaf: Leaf, { clusterCas }: ControlPlaneAuthority): Certificate {
  const trusted = caCertificatesOf(pki, leaf.ca)
  if (leaf.name !== 'kubelet.conf') return earlierIssuer(leaf, trusted)
  refuseLostKubeconfig(pki, leaf)
  if (clusterCas[0] && sharesCa(trusted, clusterCas)) return clusterCas[0]
  throw new CertletError(
    'other-cluster',
    `${printable(leaf.path)} does not trust this cluster's CA, so the node may belong to another cluster`,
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

/** A certificate's subject and names are copied only if its CA signed them. */
function earlierIssuer(leaf: Leaf, trusted: readonly Certificate[]): Certificate {
  const earlier = earlierCertificate(leaf)
  const issuer = trusted.find((ca) => earlier.isSignedBy(ca))
  if (issuer) return issuer
  throw new CertletError(
    'not-signed-by-ca',
    `${printable(leaf.path)} is not signed by this node's ${leaf.ca}: its issuer is ${quoted(earlier.issuer)}`,
    `Renew it with whatever issued it, or ${WRITE_ANEW}`,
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

/** A new key would break whatever else uses the earlier one. */
function refuseSharedKey(pki: NodePki, leaf: Leaf): void {
  const other = otherUserOfKey(pki, leaf)
  if (other === undefined) return
  throw new CertletError(
    'shared-key',
    `${printable(keyFileOf(leaf))} is the key of ${leaf.name}, and also of ${other}`,
    'Give each a copy of that key in a file of its own, then run this again.',
  )
}

function otherUserOfKey({ leaves, cas, components }: NodePki, leaf: Leaf): string | undefined {
  const keyFile = keyFileOf(leaf)
  const other =
    leaves.find((one) => keyFileOf(one) === keyFile && certificateFileOf(one) !== certificateFileOf(leaf)) ??
    cas.find(({ key }) => key?.path === keyFile)
  const signsTokens = components.some(({ flags }) => TOKEN_KEY_FLAGS.some((flag) => flags.get(flag) === keyFile))
  return other?.name ?? (signsTokens ? 'service-account tokens' : undefined)
}

function refuseOtherNode(login: Leaf, nodeName: string, clusterCas: readonly Certificate[]): void {
  const earlier = nodeOfLogin(login, clusterCas)
  if (earlier === undefined || earlier === nodeName) return
  throw new CertletError(
    'not-that-node',
    `its kubelet logs in as the Node ${quoted(earlier)}, not as ${quoted(nodeName)}`,
    'Check that it is the right host. A new login under another name would register it as another Node.',
  )
}
