import type { Certificate } from '../../lib/x509/certificate.js'
import type { NodeState } from '../folder/model.js'
import type { Health } from '../node/health.js'
import type { EnrollmentState } from './enrollment-state.js'

/** What the operator's commands need to know of whatever renews a node in certlet's place. */
export interface CertificateManager {
  /** When the node renews unasked, as in "at its next ...". */
  nextRenewal: string
  /** What the operator does to have a faulty certificate replaced. */
  repairHint: string
  /** The same, to have a sound one replaced. */
  replaceHint: string
  /** The same, where the CA that the node trusts was dropped with no overlap. */
  newCaHint: string
  /** The same, for a node that it has yet to take on. */
  setupHint: string
  /** What the operator does about a node that can no longer renew at all. Undefined for any other. */
  reenrollHint(state: EnrollmentState): string | undefined
  /** Set until it has taken the node on. */
  notEnrolled(state: NodeState): Health | undefined
  /** Why this is not the certificate that the kubelet should serve, if it is not. */
  whyStale(state: NodeState, served: Certificate): string | undefined
  /** The fingerprints of the CAs whose leaves the node has, or may have. */
  issuers(state: NodeState): string[]
  /** Whether the node could no longer renew if this CA signed. */
  lacksCa(state: NodeState, ca: Certificate): boolean
}
