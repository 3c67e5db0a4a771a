import { type OtherManager, otherManagerOf } from '../folder/managers.js'
import type { NodeSpec, NodeState } from '../folder/model.js'
import { agent } from './agent.js'
import type { CertificateManager } from './certificate-manager.js'
import type { NodeRecord } from './node-record.js'
import { signer } from './signer.js'

const MANAGERS: Record<OtherManager, CertificateManager> = { agent, signer }

/** Undefined for a node whose certificate certlet replaces. */
export function certificateManagerOf(spec: Pick<NodeSpec, 'managedBy'>): CertificateManager | undefined {
  const manager = otherManagerOf(spec)
  return manager && MANAGERS[manager]
}

/** Whether it never had a certificate of this folder: neither from its steward, nor at a time when certlet logged in. */
export function isUntouched(spec: NodeSpec, memory: NodeState): boolean {
  return certificateManagerOf(spec)?.absence(memory) !== undefined && memory.pin === undefined
}

/** What the operator does about a node of the steward's whose certificate will not do. */
export const remedyOf = (steward: CertificateManager, memory: NodeRecord): string =>
  steward.absence(memory) ? steward.begin : (steward.revival(memory) ?? steward.mend)
