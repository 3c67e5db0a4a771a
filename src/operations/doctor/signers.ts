import type { KubeClient } from '../../kube/client.js'
import { type ConfigMap, configMapPath, SYSTEM } from '../../kube/object.js'
import { type Certificate, parseCertificates } from '../../x509/certificate.js'
import { BUNDLE_KEY, BUNDLE_MAP } from '../trust/published.js'
import { type Audit, TRUST_APPLY } from './audit.js'

export type Chain = readonly [Certificate, ...Certificate[]]
export type Signer = 'self-signed' | 'cluster-ca' | 'kubelet-ca' | 'other'

/** The CAs that are known, and which of them kubelets are judged against. */
export interface Anchors {
  source: 'folder' | 'configmap' | 'cluster-ca'
  trusted: readonly Certificate[]
  kubeletCas: readonly Certificate[]
  clusterCas: readonly Certificate[]
  /** False if a CA that could not be read may be the right one. */
  certain: boolean
}

const PUBLISHED = `the ConfigMap ${SYSTEM}/${BUNDLE_MAP}`
const MAX_CHAIN = 10

const BUNDLE_STALE = {
  code: 'bundle-stale',
  message: `${PUBLISHED} lacks the CA that this folder signs with`,
  fix: `git pull, in case this checkout is behind; else ${TRUST_APPLY}`,
}

export async function findAnchors(audit: Audit, client: KubeClient, own: Chain | undefined): Promise<Anchors> {
  const read = await audit.attempt('bundle', PUBLISHED, () => readCas(client, BUNDLE_MAP, BUNDLE_KEY))
  const published = read?.value ?? []
  if (read && published.length === 0) audit.note('bundle', 'absent', `no kubelet CA is published in ${PUBLISHED}`)
  if (own && published.length > 0 && !published.some(({ der }) => der.equals(own[0].der))) audit.find(BUNDLE_STALE)

  // Behind a proxy such as Rancher's, the kubeconfig holds the proxy's CA and not the cluster's.
  const clusterCas = await readCas(client, 'kube-root-ca.crt', 'ca.crt')
    .catch(() => [])
    .then((found) => (found.length > 0 ? found : parseCertificates(client.config.tls.ca ?? '')))
    .catch(() => [])
  const known = { clusterCas, kubeletCas: [...(own ?? []), ...published], certain: true }
  if (own) return { ...known, source: 'folder', trusted: own }
  if (published.length > 0) return { ...known, source: 'configmap', trusted: published }
  return { ...known, source: 'cluster-ca', trusted: clusterCas, certain: read !== undefined && clusterCas.length > 0 }
}

async function readCas(client: KubeClient, name: string, key: string): Promise<Certificate[]> {
  const found = await client.find<ConfigMap>(configMapPath(SYSTEM, name))
  return parseCertificates(found?.data?.[key] ?? '')
}

const issued = (child: Certificate, parent: Certificate): boolean =>
  child.issuerDer.equals(parent.subjectDer) && child.isSignedBy(parent)

/** By signatures alone: an expired certificate still has a signer. */
export function signerOf(chain: Chain, { kubeletCas, clusterCas }: Anchors): Signer {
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
