import { clientBundle, includesCa, type OwnCas } from '../../core/node/ca-files.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { readClusterCas, readPublishedBundle } from '../trust/index.js'
import type { Audit } from './audit.js'
import { PUBLISHED } from './findings.js'

export type IssuerKind = 'self-signed' | 'cluster-ca' | 'kubelet-ca' | 'other'

/** The CAs that are known, and which of them kubelets are judged against. */
export interface TrustAnchors {
  source: 'folder' | 'configmap' | 'cluster-ca'
  trusted: readonly Certificate[]
  kubeletCas: readonly Certificate[]
  clusterCas: readonly Certificate[]
  /** False if a CA that could not be read may be the right one. */
  certain: boolean
}

const MAX_CHAIN = 10

export async function findTrustAnchors(audit: Audit, cas: OwnCas | undefined): Promise<TrustAnchors> {
  const read = await audit.attempt('bundle', PUBLISHED, readPublishedBundle(audit.client))
  const published = read ?? []
  if (read?.length === 0) audit.note('bundle', 'absent', `no kubelet CA is published in ${PUBLISHED}`)
  if (cas && published.length > 0) {
    if (!includesCa(published, cas.bundle[0])) audit.report('bundle-stale')
    if (cas.clusterCas.some((ca) => !includesCa(published, ca))) audit.report('bundle-lacks-cluster-ca')
  }

  const clusterCas = await readClusterCas(audit.client)
  // With --with-cluster-ca the cluster's CA is published too, but that does not make it a kubelet CA.
  const kubeletOnly = published.filter((ca) => !includesCa(clusterCas, ca))
  const kubeletCas = [...(cas?.bundle ?? []), ...(kubeletOnly.length > 0 ? kubeletOnly : published)]
  const known = { clusterCas, kubeletCas, certain: true }
  if (cas) return { ...known, source: 'folder', trusted: clientBundle(cas) }
  if (published.length > 0) return { ...known, source: 'configmap', trusted: published }
  return { ...known, source: 'cluster-ca', trusted: clusterCas, certain: read !== undefined && clusterCas.length > 0 }
}

const issued = (child: Certificate, parent: Certificate): boolean =>
  child.issuerDer.equals(parent.subjectDer) && child.isSignedBy(parent)

/** By signatures alone: an expired certificate still has a signer. */
export function issuerKindOf(chain: Chain, { kubeletCas, clusterCas }: TrustAnchors): IssuerKind {
  const [leaf] = chain
  const sent = chain.slice(1, MAX_CHAIN)
  // A Set is iterated to its end even while it grows.
  const path = new Set([leaf])
  for (const child of path) {
    if (kubeletCas.some((ca) => issued(child, ca))) return 'kubelet-ca'
    if (clusterCas.some((ca) => issued(child, ca))) return 'cluster-ca'
    for (const parent of sent) if (!path.has(parent) && issued(child, parent)) path.add(parent)
  }
  // A kubelet left to itself makes a CA named HOST-ca@TIME, signs once, and throws its key away.
  return /^CN=.+-ca@\d+$/.test(leaf.issuer) || issued(leaf, leaf) ? 'self-signed' : 'other'
}
