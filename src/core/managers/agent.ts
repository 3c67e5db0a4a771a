import type { NodeState } from '../folder/model.js'
import type { CertificateManager } from './certificate-manager.js'

const issuers = ({ enrollment }: NodeState): string[] =>
  [enrollment?.current, enrollment?.pending].flatMap((issued) => issued?.issuer ?? [])

/** A node that enrolled. All that is known of it is what the enrollment service has noted. */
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
    if (serial === pending?.serial) return 'its agent has yet to confirm this certificate'
    return current ? 'its agent confirmed another certificate' : 'its agent was given another certificate'
  },

  // An agent verifies the service by the CAs that it holds, and each grant brings the bundle along.
  lacksCa: (state, { fingerprint }) =>
    state.enrollment !== undefined && !(state.enrollment.holds ?? issuers(state)).includes(fingerprint),
}
