import type { ClusterFolder } from '../../core/folder/folder.js'
import { certificateManagerOf, repairHintFor } from '../../core/managers/certificate-manager.js'
import { MANUAL_RENEWAL_HINT, wasRequested } from '../../core/managers/signer-nodes.js'
import { clientBundle, includesCa, type OwnCas } from '../../core/node/ca-files.js'
import { isExpiring, isPastRenewal } from '../../core/node/health.js'
import { day, plural } from '../../lib/text.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { CA_NAME } from '../../lib/x509/issue.js'
import { isAddress } from '../../lib/x509/names.js'
import { trustProblem } from '../../lib/x509/verify.js'
import { readClusterCas, readPublishedBundle, WITH_CLUSTER_CA } from '../trust/index.js'
import { type Audit, PUBLISHED } from './audit.js'
import type { ProbedKubelet } from './kubelet-probe.js'

type IssuerKind = 'self-signed' | 'cluster-ca' | 'kubelet-ca' | 'other'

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

const FAULTS = {
  expired: 'kubelets serve expired certificates',
  'self-signed': 'kubelets serve self-signed certificates, which no client can verify',
  untrusted: 'kubelets serve certificates that fail verification',
  'san-missing': 'kubelets serve certificates that lack an address which clients dial',
  expiring: 'kubelets serve certificates that expire soon',
}

export interface Kubelet extends ProbedKubelet {
  status: keyof typeof FAULTS | 'unchecked' | 'ok'
  detail: string | undefined
  signer?: IssuerKind
  /** The dialled addresses that its certificate lacks. */
  missing: string[]
}

type Judgement = [status: Kubelet['status'], detail?: string]

const ROTATE = 'certlet certs rotate --if-needed'
const FIXES: Record<TrustAnchors['source'], string> = {
  folder: ROTATE,
  configmap: `in the cluster folder: ${ROTATE}`,
  'cluster-ca': 'certlet pki init && certlet node import --from-cluster && certlet certs rotate && certlet trust apply',
}
const CA_NAMES: Record<TrustAnchors['source'], string> = {
  folder: "this folder's kubelet CA",
  configmap: 'the published kubelet CA',
  'cluster-ca': "the cluster's CA",
}

/** A kubelet has one finding at most, the first that applies: a new certificate fixes the others too. */
export function judgeKubelets(audit: Audit, probed: ProbedKubelet[], anchors: TrustAnchors, folder?: ClusterFolder) {
  const kubelets = probed.map((kubelet) => judgeKubelet(kubelet, anchors))
  for (const kubelet of kubelets) reportKubelet(audit, kubelet, anchors.source, folder)
  const valid = kubelets.filter(({ status }) => status === 'ok')
  const alsoClusterCa = anchors.source !== 'cluster-ca' && valid.some(({ signer }) => signer === 'cluster-ca')
  const against = CA_NAMES[anchors.source] + (alsoClusterCa ? " and the cluster's" : '')
  if (valid.length > 0) audit.note('kubelets', 'ok', `${plural(valid.length, 'kubelet')} verified against ${against}`)
  return kubelets
}

function judgeKubelet(kubelet: ProbedKubelet, anchors: TrustAnchors): Kubelet {
  const { served, dialled, failure } = kubelet
  if (!served) return { ...kubelet, status: 'unchecked', detail: failure, missing: [] }
  const signer = issuerKindOf(served.chain, anchors)
  const missing = dialled.filter((address) => !covers(served.chain[0], address))
  const [status, detail] = judgeChain(served.chain, signer, missing, anchors)
  if (served.route !== 'proxy' || signer !== 'other') return { ...kubelet, status, detail, signer, missing }
  const details = [detail, "seen through a proxy, so it may be the proxy's own"]
  return { ...kubelet, status, detail: details.filter(Boolean).join('; '), signer, missing }
}

function reportKubelet(audit: Audit, kubelet: Kubelet, source: TrustAnchors['source'], folder?: ClusterFolder): void {
  const { name, spec, served, status, detail, signer } = kubelet
  if (status === 'ok') return
  if (!served || status === 'unchecked') {
    const message = served
      ? 'signers could not be checked: the CA to judge by is unknown'
      : 'kubelets could not be checked: no handshake'
    audit.note('kubelets', 'unchecked', message, name, detail)
    return
  }
  const [leaf] = served.chain
  const untrusted = status === 'untrusted'
  // Someone who has yet to run `trust apply` must not be told to make a second CA.
  if (untrusted && source === 'cluster-ca' && leaf.issuer.includes(`CN=${CA_NAME}`)) {
    audit.report('kubelet-ca-unpublished', name, detail)
    return
  }
  const manager = spec && certificateManagerOf(spec)
  let fix = wasRequested(leaf) && signer === 'kubelet-ca' ? MANUAL_RENEWAL_HINT : FIXES[source]
  if (folder && manager) fix = repairHintFor(manager, folder.state.get(spec.name))
  if (untrusted && wasRequested(leaf) && signer === 'cluster-ca')
    fix = `with a signer that only approves: ${WITH_CLUSTER_CA}; else ${fix}`
  const message = FAULTS[status] + (untrusted ? ` against ${CA_NAMES[source]}` : '')
  audit.report({ code: `kubelet-${status}`, message, fix }, name, detail)
}

function judgeChain(chain: Chain, signer: IssuerKind, missing: string[], anchors: TrustAnchors): Judgement {
  const now = new Date()
  const [leaf] = chain
  if (leaf.notAfter < now) return ['expired', `since ${day(leaf.notAfter)}`]
  if (signer === 'self-signed') return ['self-signed']
  const issuerUnknown = signer === 'other' && !anchors.certain
  const problem = issuerUnknown ? undefined : trustProblem(chain, anchors.trusted, now)
  if (problem !== undefined) return ['untrusted', problem]
  if (missing.length > 0) return ['san-missing', `lacks ${missing.join(', ')}`]
  // certlet renews with a third of the life left. A kubelet that files its own requests may wait until a tenth is.
  const isOverdue = signer === 'kubelet-ca' && !wasRequested(leaf) ? isExpiring : isPastRenewal
  if (isOverdue(leaf, now)) return ['expiring', `on ${day(leaf.notAfter)}`]
  return issuerUnknown ? ['unchecked', `signed by ${leaf.issuer}`] : ['ok']
}

function covers({ sans }: Certificate, address: string): boolean {
  return sans.includes(address) || (!isAddress(address) && sans.includes(address.replace(/^[^.]+\./, '*.')))
}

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
function issuerKindOf(chain: Chain, { kubeletCas, clusterCas }: TrustAnchors): IssuerKind {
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
