import type { Certificate } from '../../lib/x509/certificate.js'
import type { NodeState } from '../folder/model.js'
import type { Health } from '../node/health.js'
import type { NodeRecord } from './node-record.js'

/** What the operator's commands need to know of whatever renews a node in certlet's place. */
export interface CertificateManager {
  /** When the node renews unasked, as in "at its next ...". */
  occasion: string
  /** What the operator does to have a faulty certificate replaced. */
  mend: string
  /** The same, to have a sound one replaced. */
  replace: string
  /** The same, where the CA that the node trusts was dropped with no overlap. */
  rescue: string
  /** The same, for a node that it has yet to take on. */
  begin: string
  /** What the operator does about a node that can no longer renew at all. Undefined for any other. */
  revival(memory: NodeRecord): string | undefined
  /** Set until it has taken the node on. */
  absence(memory: NodeState): Health | undefined
  /** Why this is not the certificate that the kubelet should serve, if it is not. */
  staleness(memory: NodeState, served: Certificate): string | undefined
  /** The fingerprints of the CAs whose leaves the node has, or may have. */
  issuers(memory: NodeState): string[]
  /** Whether the node could no longer renew if this CA signed. */
  lacks(memory: NodeState, ca: Certificate): boolean
}
