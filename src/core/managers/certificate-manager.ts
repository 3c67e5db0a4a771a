import type { Certificate } from '../../lib/x509/certificate.js'
import type { Context } from '../context/context.js'
import { hasLogin, managerOf } from '../folder/managers.js'
import type { NodeSpec, NodeState } from '../folder/model.js'

/** What commands tell the operator about an agent or the signer, which renew a node in certlet's place. */
export interface CertificateManager {
  /** Completes the sentence "it renews …". */
  nextRenewal: string
  /** How the operator replaces a faulty certificate. */
  repairHint: string
  /** How the operator replaces a good certificate. */
  replaceHint: string
}

export const agentManager: CertificateManager = {
  nextRenewal: 'at the next "certlet agent renew" there',
  repairHint: 'on the node: certlet agent renew',
  replaceHint: 'on the node: certlet agent renew --force',
}

export const signerManager: CertificateManager = {
  nextRenewal: 'when its kubelet next asks the signer, at 70–90% of the life of its certificate',
  repairHint: 'from this folder: certlet certs rotate --include-signer NAME',
  replaceHint: 'from this folder: certlet certs rotate --include-signer NAME',
}

/** Undefined for a node whose certificate certlet replaces. */
export function certificateManagerOf(spec: Pick<NodeSpec, 'managedBy'>): CertificateManager | undefined {
  return { certlet: undefined, agent: agentManager, signer: signerManager }[managerOf(spec)]
}

export function repairHintFor(manager: CertificateManager, state: NodeState): string {
  if (manager !== agentManager) return manager.repairHint
  return state.enrollment ? (reenrollHint(state) ?? manager.repairHint) : ENROLL_HINT
}

export const ENROLL_HINT = 'on the node: certlet agent enroll'
/** For an agent whose CA was dropped with no overlap. */
export const NEW_CA_HINT =
  'copy pki/kubelet-ca.crt to the node, and run there: certlet agent renew --ca-file kubelet-ca.crt'
export const REENROLL_HINT =
  'copy a new token (certlet token create NAME) and pki/kubelet-ca.crt to the node, and run there: certlet agent enroll --server URL --ca-file kubelet-ca.crt --token-file FILE'

/** A node's state as the enrollment service sees it, even after git or a restore has reverted the folder. */
export function enrollmentStateOf({ folder, cas }: Pick<Context, 'folder' | 'cas'>, name: string): NodeState {
  return { ...folder.state.get(name), ...folder.enrollments.lost(name, cas.bundle)?.memory }
}

/** True of an agent's node that never enrolled, and that certlet never logged in to. */
export const neverHadCertificate = (spec: NodeSpec, { enrollment, pin }: NodeState): boolean =>
  !hasLogin(spec) && !enrollment && pin === undefined

const issuedToAgent = ({ enrollment }: NodeState) =>
  [enrollment?.current, enrollment?.pending].filter((issued) => issued !== undefined)

/** The fingerprints of the CAs that signed the certificates which an agent may have. */
export const agentIssuers = (state: NodeState): string[] => issuedToAgent(state).flatMap(({ issuer }) => issuer ?? [])

/** Set if all of an agent's certificates have expired, so that it can no longer renew. */
export function reenrollHint(state: NodeState): string | undefined {
  const held = issuedToAgent(state)
  return held.length > 0 && held.every(({ notAfter }) => Date.parse(notAfter) <= Date.now()) ? REENROLL_HINT : undefined
}

/** An agent verifies the service by the CAs that it got with its certificate, so it could not renew once `ca` signs. */
export const agentLacksCa = (state: NodeState, ca: Certificate): boolean =>
  state.enrollment !== undefined && !(state.enrollment.holds ?? agentIssuers(state)).includes(ca.fingerprint)

/** Set if an agent's kubelet should be serving another certificate. */
export function whyStale({ enrollment }: NodeState, { serial }: Certificate): string | undefined {
  const { current, pending } = enrollment ?? {}
  if (serial === (current ?? pending)?.serial) return undefined
  if (serial === pending?.serial) return 'its agent has not yet confirmed this certificate'
  return current ? 'its agent confirmed another certificate' : 'its agent was given another certificate'
}
