import { type OtherManager, otherManagerOf } from '../../cluster/managers.js'
import type { NodeMemory, NodeSpec } from '../../cluster/model.js'
import type { Health } from '../../node/health.js'
import type { Certificate } from '../../x509/certificate.js'
import { agent } from './agent.js'
import type { NodeRecord } from './node-record.js'
import { signer } from './signer.js'

/** What the operator's commands need to know of whatever renews a node in certlet's place. */
export interface Steward {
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
  absence(memory: NodeMemory): Health | undefined
  /** Why this is not the certificate that the kubelet should serve, if it is not. */
  staleness(memory: NodeMemory, served: Certificate): string | undefined
  /** The fingerprints of the CAs whose leaves the node has, or may have. */
  issuers(memory: NodeMemory): string[]
  /** Whether the node could no longer renew if this CA signed. */
  lacks(memory: NodeMemory, ca: Certificate): boolean
}

const STEWARDS: Record<OtherManager, Steward> = { agent, signer }

/** Undefined for a node whose certificate certlet replaces. */
export function stewardOf(spec: Pick<NodeSpec, 'managedBy'>): Steward | undefined {
  const manager = otherManagerOf(spec)
  return manager && STEWARDS[manager]
}

/** Whether it never had a certificate of this folder: neither from its steward, nor at a time when certlet logged in. */
export function isUntouched(spec: NodeSpec, memory: NodeMemory): boolean {
  return stewardOf(spec)?.absence(memory) !== undefined && memory.pin === undefined
}

/** What the operator does about a node of the steward's whose certificate will not do. */
export const remedyOf = (steward: Steward, memory: NodeRecord): string =>
  steward.absence(memory) ? steward.begin : (steward.revival(memory) ?? steward.mend)
