import { clientBundle, includesCa, type OwnCas } from '../../core/node/ca-files.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { BUNDLE_CONFIGMAP, BUNDLE_KEY, readCas, readClusterCas } from '../trust/index.js'
import { type Audit, TRUST_APPLY } from './audit.js'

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

const PUBLISHED = `the ConfigMap ${KUBE_SYSTEM}/${BUNDLE_CONFIGMAP}`
const MAX_CHAIN = 10

const BUNDLE_STALE = {
  code: 'bundle-stale',
  message: `${PUBLISHED} lacks the CA that this folder signs with`,
  fix: `git pull, in case this checkout is behind; else ${TRUST_APPLY}`,
}

const CLUSTER_CA_MISSING = {
  code: 'bundle-lacks-cluster-ca',
  message: `${PUBLISHED} lacks the cluster's CA, which this folder has clients trust`,
  fix: TRUST_APPLY,
}

export async function findTrustAnchors(
  audit: Audit,
  client: KubeClient,
  cas: OwnCas | undefined,
): Promise<TrustAnchors> {
  const own = cas?.bundle
  const read = await audit.attempt('bundle', PUBLISHED, () => readCas(client, BUNDLE_CONFIGMAP, BUNDLE_KEY))
  const published = read?.value ?? []
  if (read && published.length === 0) audit.note('bundle', 'absent', `no kubelet CA is published in ${PUBLISHED}`)
  if (own && published.length > 0 && !includesCa(published, own[0])) audit.report(BUNDLE_STALE)

  const clusterCas = await readClusterCas(client)
  // With --with-cluster-ca the cluster's CA is published too, but that does not make it a kubelet CA.
  const kubeletOnly = published.filter((ca) => !includesCa(clusterCas, ca))
  const known = {
    clusterCas,
    kubeletCas: [...(own ?? []), ...(kubeletOnly.length > 0 ? kubeletOnly : published)],
    certain: true,
  }
  if (cas && published.length > 0 && cas.clusterCas.some((ca) => !includesCa(published, ca)))
    audit.report(CLUSTER_CA_MISSING)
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
