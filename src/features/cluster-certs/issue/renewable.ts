// What must hold before a key is made. Nothing here asks a node.
import { CertletError } from '../../../lib/errors.js'
import { listed, printable, quoted } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { certificateFileOf, keyFileOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { keyMismatch, noOpenssl } from './authority.js'
import { nodeOfLogin } from './earlier-key.js'
import { type Issuers, issuerFor, knownClusterCas } from './issuer.js'

const TOKEN_KEY_FLAGS = [
  'service-account-key-file',
  'service-account-signing-key-file',
  'service-account-private-key-file',
]

/** Refuses leaves that cannot be renewed. With `nodeName`, also a kubelet's login that is another Node's. */
export function refuseUnrenewable(pki: NodePki, leaves: readonly Leaf[], issuers: Issuers, nodeName?: string): void {
  if (!pki.facts.hasOpenssl) throw noOpenssl()
  const mismatched = pki.cas.find(({ name, key }) => key && !key.matches && leaves.some(({ ca }) => ca === name))
  if (mismatched) throw keyMismatch(mismatched)
  const unsignable = leaves.flatMap((leaf) => {
    const why = issuers.authority.whyCannotSign(issuerFor(pki, leaf, issuers).ca)
    return why ? { name: leaf.name, why } : []
  })
  if (unsignable[0]) throw cannotSign(unsignable, unsignable[0].why)
  for (const leaf of leaves) {
    refuseSharedKey(pki, leaf)
    if (leaf.name === 'kubelet.conf' && nodeName !== undefined)
      refuseOtherNode(leaf, nodeName, knownClusterCas(issuers))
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

function otherUserOfKey(pki: NodePki, leaf: Leaf): string | undefined {
  const { leaves, cas } = pki
  const keyFile = keyFileOf(leaf)
  const other =
    leaves.find((one) => keyFileOf(one) === keyFile && certificateFileOf(one) !== certificateFileOf(leaf)) ??
    cas.find(({ key }) => key?.path === keyFile)
  return other?.name ?? (signsTokens(pki, keyFile) ? 'service-account tokens' : undefined)
}

/** The files with which service-account tokens are signed or verified. */
export const tokenKeyFilesOf = ({ components }: NodePki): string[] => [
  ...new Set(components.flatMap(({ flags }) => TOKEN_KEY_FLAGS.flatMap((flag) => flags.get(flag) ?? []))),
]

export const signsTokens = (pki: NodePki, path: string): boolean => tokenKeyFilesOf(pki).includes(path)

function refuseOtherNode(login: Leaf, nodeName: string, clusterCas: readonly Certificate[]): void {
  const earlier = nodeOfLogin(login, clusterCas)
  if (earlier === undefined || earlier === nodeName) return
  throw new CertletError(
    'not-that-node',
    `its kubelet logs in as the Node ${quoted(earlier)}, not as ${quoted(nodeName)}`,
    'Check that it is the right host. A new login under another name would register it as another Node.',
  )
}
