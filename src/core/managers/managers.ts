import { type OtherManager, otherManagerOf } from '../folder/managers.js'
import type { NodeSpec, NodeState } from '../folder/model.js'
import { agentManager } from './agent.js'
import type { CertificateManager } from './certificate-manager.js'
import type { EnrollmentState } from './enrollment-state.js'
import { signerManager } from './signer.js'

const MANAGERS: Record<OtherManager, CertificateManager> = { agent: agentManager, signer: signerManager }

/** Undefined for a node whose certificate certlet replaces. */
export function certificateManagerOf(spec: Pick<NodeSpec, 'managedBy'>): CertificateManager | undefined {
  const manager = otherManagerOf(spec)
  return manager && MANAGERS[manager]
}

/** Whether it never had a certificate of this folder: neither from its steward, nor at a time when certlet logged in. */
export function neverHadCertificate(spec: NodeSpec, state: NodeState): boolean {
  return certificateManagerOf(spec)?.notEnrolled(state) !== undefined && state.pin === undefined
}

/** What the operator does about a node of the steward's whose certificate will not do. */
export const repairHintFor = (manager: CertificateManager, state: EnrollmentState): string =>
  manager.notEnrolled(state) ? manager.setupHint : (manager.reenrollHint(state) ?? manager.repairHint)
