import type { Certificate } from '../../lib/x509/certificate.js'
import { type OtherManager, otherManagerOf } from '../folder/managers.js'
import type { NodeSpec, NodeState } from '../folder/model.js'
import type { Health } from '../node/health.js'
import type { EnrollmentState } from './enrollment-state.js'

/** What commands need to know of an agent or the signer, which renew a node in certlet's place. */
export interface CertificateManager {
  /** Completes the sentence "it renews …". */
  nextRenewal: string
  /** How the operator replaces a faulty certificate. */
  repairHint: string
  /** How the operator replaces a good certificate. */
  replaceHint: string
  /** What to do when the CA that the node trusts was dropped with no overlap. */
  newCaHint: string
  /** What to do for a node that has not enrolled yet. */
  setupHint: string
  /** What to do for a node that can no longer renew. Undefined while it can. */
  reenrollHint(state: EnrollmentState): string | undefined
  notEnrolled(state: NodeState): Health | undefined
  /** Set if the kubelet should be serving another certificate. */
  whyStale(state: NodeState, served: Certificate): string | undefined
  /** The fingerprints of the CAs that signed the certificates which the node may have. */
  issuers(state: NodeState): string[]
  /** True if the node does not trust this CA, and so could not renew once it signs. */
  lacksCa(state: NodeState, ca: Certificate): boolean
}

const issuers = ({ enrollment }: NodeState): string[] =>
  [enrollment?.current, enrollment?.pending].flatMap((issued) => issued?.issuer ?? [])

/** For an enrolled node. certlet knows only what the enrollment service recorded. */
export const agentManager: CertificateManager = {
  nextRenewal: 'at the next "certlet agent renew" there',
  repairHint: 'on the node: certlet agent renew',
  replaceHint: 'on the node: certlet agent renew --force',
  newCaHint: 'copy pki/kubelet-ca.crt to the node, and run there: certlet agent renew --ca-file kubelet-ca.crt',
  setupHint: 'on the node: certlet agent enroll',
  issuers,

  reenrollHint({ enrollment, isRevoked }) {
    const held = [enrollment?.current, enrollment?.pending].flatMap((issued) => issued ?? [])
    const hasExpired = held.length > 0 && held.every(({ notAfter }) => Date.parse(notAfter) <= Date.now())
    if (!hasExpired && !isRevoked) return undefined
    return 'copy a new token (certlet token create NAME) and pki/kubelet-ca.crt to the node, and run there: certlet agent enroll --server URL --ca-file kubelet-ca.crt --token-file FILE'
  },

  notEnrolled: ({ enrollment }) =>
    enrollment ? undefined : { status: 'not-enrolled', detail: 'it has not enrolled yet' },

  whyStale({ enrollment }, { serial }) {
    const { current, pending } = enrollment ?? {}
    if (serial === (current ?? pending)?.serial) return undefined
    if (serial === pending?.serial) return 'its agent has not yet confirmed this certificate'
    return current ? 'its agent confirmed another certificate' : 'its agent was given another certificate'
  },

  // An agent verifies the service by the CAs that it holds, and gets the bundle with each certificate.
  lacksCa: (state, { fingerprint }) =>
    state.enrollment !== undefined && !(state.enrollment.holds ?? issuers(state)).includes(fingerprint),
}

const ROTATE_HINT = 'from this folder: certlet certs rotate --include-signer NAME'

/** For a kubelet with serverTLSBootstrap. The folder has no record of its certificate: a signer in a pod keeps none. */
export const signerManager: CertificateManager = {
  nextRenewal: 'when its kubelet next asks the signer, at 70–90% of the life of its certificate',
  repairHint: ROTATE_HINT,
  replaceHint: ROTATE_HINT,
  newCaHint: ROTATE_HINT,
  setupHint: 'where it can reach the cluster: certlet serve signer',
  reenrollHint: () => undefined,
  notEnrolled: () => undefined,
  whyStale: () => undefined,
  issuers: () => [],
  // The kubelet sends its CSR to the API server, which needs no kubelet CA.
  lacksCa: () => false,
}

const MANAGERS: Record<OtherManager, CertificateManager> = { agent: agentManager, signer: signerManager }

/** Undefined for a node whose certificate certlet replaces. */
export function certificateManagerOf(spec: Pick<NodeSpec, 'managedBy'>): CertificateManager | undefined {
  const manager = otherManagerOf(spec)
  return manager && MANAGERS[manager]
}

/** True if the node never enrolled, and certlet never logged in to it. */
export function neverHadCertificate(spec: NodeSpec, state: NodeState): boolean {
  return certificateManagerOf(spec)?.notEnrolled(state) !== undefined && state.pin === undefined
}

export const repairHintFor = (manager: CertificateManager, state: EnrollmentState): string =>
  manager.notEnrolled(state) ? manager.setupHint : (manager.reenrollHint(state) ?? manager.repairHint)
