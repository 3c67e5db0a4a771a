// What a CA's target asks of a leaf, apart from its being usable.
import { MINUTE } from '../../../lib/duration.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaTarget, casOfTarget } from '../ca/targets.js'
import { issuerOf } from '../inventory/life.js'
import { caCertificatesOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'

/** A leaf of an unrelated CA in the bundle is left to that CA. */
export function missesTarget(pki: NodePki, { name, chain }: Leaf, target: CaTarget): boolean {
  const [certificate] = chain
  const { signer } = target
  if (!certificate) return false
  if (!certificate.isSignedBy(signer)) return issuerOf(chain, casOfTarget(target)) !== undefined
  if (name === 'apiserver' && !hasServedChain(chain, target)) return true
  const shorter = caCertificatesOf(pki, target.name).filter(
    (ca) => isSameCa(ca, signer) && ca.notAfter < signer.notAfter,
  )
  return shorter.some((ca) => endsWith(certificate, ca))
}

export function hasServedChain([, ...sent]: readonly Certificate[], { servedChain }: CaTarget): boolean {
  return sent.length === servedChain.length && sent.every(({ der }, index) => servedChain[index]?.der.equals(der))
}

/** kubeadm lets a leaf outlast its CA. certlet and the controller manager cut it short. */
const endsWith = (leaf: Certificate, ca: Certificate): boolean =>
  Math.abs(ca.notAfter.getTime() - leaf.notAfter.getTime()) < MINUTE

/** Once the other control planes are at the target, none of them accepts it. */
export function isOfDroppedCa({ chain: [certificate] }: Pick<Leaf, 'chain'>, { dropped }: CaTarget): boolean {
  return certificate !== undefined && dropped.some((ca) => certificate.isSignedBy(ca))
}
