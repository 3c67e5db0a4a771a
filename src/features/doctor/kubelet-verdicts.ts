import type { Manager } from '../../core/folder/model.js'
import { MANUAL_RENEWAL_HINT, wasRequested } from '../../core/managers/signer-nodes.js'
import { isExpiring, isPastRenewal } from '../../core/node/health.js'
import { type CertificateSummary, summarise } from '../../core/rollout/result.js'
import { day, plural } from '../../lib/text.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { CA_NAME } from '../../lib/x509/issue.js'
import { isAddress } from '../../lib/x509/names.js'
import { trustProblem } from '../../lib/x509/verify.js'
import { WITH_CLUSTER_CA } from '../trust/index.js'
import type { Audit } from './audit.js'
import type { KubeletHandshake } from './kubelet-probe.js'
import { type IssuerKind, issuerKindOf, type TrustAnchors } from './trust-anchors.js'

const FAULTS = {
  expired: 'kubelets serve expired certificates',
  'self-signed': 'kubelets serve self-signed certificates, which no client can verify',
  untrusted: 'kubelets serve certificates that fail verification',
  'san-missing': 'kubelets serve certificates that lack an address which clients dial',
  expiring: 'kubelets serve certificates that expire soon',
}

type Fault = keyof typeof FAULTS

export interface KubeletVerdict extends Pick<KubeletHandshake, 'name' | 'port' | 'dialled'> {
  status: Fault | 'unchecked' | 'ok'
  detail: string | undefined
  /** `requested`: the kubelet asked Kubernetes for it. */
  served?: {
    signer: IssuerKind
    requested: boolean
    issuer: string
    route: NonNullable<KubeletHandshake['served']>['route']
    missing: string[]
    certificate: CertificateSummary
  }
}

/** `managedBy` is set for a Node that the folder has. */
export type Kubelet = KubeletVerdict & { managedBy: Manager | undefined }

type Judgement = [status: KubeletVerdict['status'], detail?: string]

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

const UNPUBLISHED = {
  code: 'kubelet-ca-unpublished',
  message: 'kubelets serve certificates from a kubelet CA that the cluster does not publish',
  fix: "in that CA's cluster folder: certlet trust apply",
}

/** A kubelet has one finding at most, the first that applies: a new certificate fixes the others too. */
export function judgeKubelets(
  audit: Audit,
  handshakes: readonly KubeletHandshake[],
  anchors: TrustAnchors,
  managerFix: (name: string) => string | undefined,
): KubeletVerdict[] {
  const now = new Date()
  const verdicts = handshakes.map(({ name, port, dialled, served: handshake, failure }): KubeletVerdict => {
    if (!handshake) {
      audit.note('kubelets', 'unchecked', 'kubelets could not be checked: no handshake', name, failure)
      return { name, port, dialled, status: 'unchecked', detail: failure }
    }
    const [leaf] = handshake.chain
    const signer = issuerKindOf(handshake.chain, anchors)
    const requested = wasRequested(leaf)
    const missing = dialled.filter((address) => !covers(leaf, address))
    const [status, fault] = judge(handshake.chain, signer, missing, anchors, now)
    const mayBeProxy = handshake.route === 'proxy' && signer === 'other'
    const detail = mayBeProxy
      ? [fault, "seen through a proxy, so it may be the proxy's own"].filter(Boolean).join('; ')
      : fault
    if (status === 'unchecked')
      audit.note('kubelets', status, 'signers could not be checked: the CA to judge by is unknown', name, detail)
    else if (status === 'untrusted' && isUnpublished(leaf, anchors)) audit.report(UNPUBLISHED, name, detail)
    else if (status !== 'ok') {
      const message = FAULTS[status] + (status === 'untrusted' ? ` against ${CA_NAMES[anchors.source]}` : '')
      const usual =
        managerFix(name) ?? (requested && signer === 'kubelet-ca' ? MANUAL_RENEWAL_HINT : FIXES[anchors.source])
      const onlyApproved = status === 'untrusted' && requested && signer === 'cluster-ca'
      const fix = onlyApproved ? `with a signer that only approves: ${WITH_CLUSTER_CA}; else ${usual}` : usual
      audit.report({ code: `kubelet-${status}`, message, fix }, name, detail)
    }
    const served = {
      signer,
      requested,
      issuer: leaf.issuer,
      route: handshake.route,
      missing,
      certificate: summarise(leaf),
    }
    return { name, port, dialled, status, detail, served }
  })
  const good = verdicts.filter(({ status }) => status === 'ok').length
  const byCluster = verdicts.some(({ status, served }) => status === 'ok' && served?.signer === 'cluster-ca')
  const against = CA_NAMES[anchors.source] + (byCluster && anchors.source !== 'cluster-ca' ? " and the cluster's" : '')
  if (good > 0) audit.note('kubelets', 'ok', `${plural(good, 'kubelet')} verified against ${against}`)
  return verdicts
}

function judge(chain: Chain, signer: IssuerKind, missing: string[], anchors: TrustAnchors, now: Date): Judgement {
  const [leaf] = chain
  if (leaf.notAfter < now) return ['expired', `since ${day(leaf.notAfter)}`]
  if (signer === 'self-signed') return ['self-signed']
  const issuerUnknown = signer === 'other' && !anchors.certain
  const problem = issuerUnknown ? undefined : trustProblem(chain, anchors.trusted, now)
  if (problem !== undefined) return ['untrusted', problem]
  if (missing.length > 0) return ['san-missing', `lacks ${missing.join(', ')}`]
  if (isOverdue(leaf, signer, now)) return ['expiring', `on ${day(leaf.notAfter)}`]
  return issuerUnknown ? ['unchecked', `signed by ${leaf.issuer}`] : ['ok']
}

/** Someone who has yet to run `trust apply` must not be told to make a second CA. */
function isUnpublished({ issuer }: Certificate, { source }: TrustAnchors): boolean {
  return source === 'cluster-ca' && issuer.includes(`CN=${CA_NAME}`)
}

/** certlet renews with a third of the life left. A kubelet that files its own requests may wait until a tenth is. */
function isOverdue(leaf: Certificate, signer: IssuerKind, now: Date): boolean {
  return signer === 'kubelet-ca' && !wasRequested(leaf) ? isExpiring(leaf, now) : isPastRenewal(leaf, now)
}

function covers({ sans }: Certificate, address: string): boolean {
  return sans.includes(address) || (!isAddress(address) && sans.includes(address.replace(/^[^.]+\./, '*.')))
}
