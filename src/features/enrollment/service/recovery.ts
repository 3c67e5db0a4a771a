// A folder that is restored or cloned on another machine has no local copies, and knows nothing of later renewals.

import { type CredentialLog, renewalCredentialId } from '../../../core/folder/credentials.js'
import type { Enrollment } from '../../../core/folder/model.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import { SECOND } from '../../../lib/duration.js'
import { type Certificate, parseCertificatesOrNone } from '../../../lib/x509/certificate.js'
import { backdating, commonName } from '../../../lib/x509/issue.js'
import { nodeUser } from '../../../lib/x509/subject.js'
import type { CheckPayload } from '../protocol.js'
import type { EnrollmentContext } from './context.js'
import { hashOfKey, hasValidSignature, keysOf, presentedKeyHash, type SignedRequest } from './requests.js'

type CheckRequest = SignedRequest<CheckPayload>

/**
 * Rebuilds a node's enrollment from its certificate, and revokes the keys that the folder knew instead. The folder's
 * CA must have issued it to this node, and the folder must know of neither it nor anything later. A later certificate
 * wins, so a node displaces a thief of its earlier key.
 */
export async function recoverLostRecord(context: EnrollmentContext, snapshot: Snapshot, signed: CheckRequest) {
  const { folder, bundle } = snapshot
  const { name, certificate } = signed.payload
  const { credentials } = context.enrollments
  const before = folder.state.get(name)
  const key = presentedKeyHash(signed.evidence)
  if (certificate === undefined || keysOf(before).includes(key)) return
  const [leaf] = parseCertificatesOrNone(certificate)
  const issuer = leaf && bundle.find((ca) => leaf.isSignedBy(ca))
  if (!leaf || !issuer || !isFor(leaf, name) || folder.find(name)?.managedBy !== 'agent') return
  if (hashOfKey(leaf.publicKey) !== key || !hasValidSignature(signed)) return
  if (credentials.endingOf(renewalCredentialId(leaf))) return

  const known = before.enrollment
  // Vault backdates by only seconds, so notBefore is close enough to the time of issue.
  const issued = leaf.notBefore.getTime() + (folder.settings.vault ? 0 : backdatingOf(leaf))
  const since = known ? lastProof(known) : lastToken(credentials, name)
  if (!(issued > Math.max(since, credentials.removedAt(name))) || folder.ledger.has(leaf)) return

  const { serial } = leaf
  const sans = [...leaf.sans]
  const issuedAt = new Date(issued).toISOString()
  const current = { key, serial, sans, issuedAt, notAfter: leaf.notAfter.toISOString(), issuer: issuer.fingerprint }
  const enrollment = {
    subject: known?.subject ?? `certificate:${serial}`,
    names: known?.names ?? [],
    ...(known?.joinedBy && { joinedBy: known.joinedBy }),
    current,
    // The end of that second, so that no other certificate of the same second counts as later.
    provenAt: new Date(issued + SECOND).toISOString(),
  }
  // An earlier token may be the one that the node enrolled with, and the record of its use is lost too.
  await credentials.revoke(({ node, createdAt }) => node === name && createdAt < enrollment.provenAt)
  await context.records.commit({ node: name, by: current, issued: current, state: { enrollment, sans } })
}

const isFor = ({ subject, sans, isCa }: Certificate, node: string): boolean =>
  !isCa && sans.includes(node) && subject.split(', ').includes(`CN=${commonName(nodeUser(node))}`)

/** The validity period is the lifetime plus the backdating, which is at most a tenth of the lifetime. */
const backdatingOf = ({ notBefore, notAfter }: Certificate): number => backdating(((+notAfter - +notBefore) * 10) / 11)

/** A second earlier, since a certificate's times are rounded down to whole seconds. */
const lastProof = ({ provenAt, current, pending }: Enrollment): number =>
  Date.parse(provenAt ?? (current ?? pending)?.issuedAt ?? '') - SECOND

/** With no enrollment on record, only a token shows that the node was meant to enroll. */
function lastToken(credentials: CredentialLog, node: string): number {
  const times = credentials.tokens.filter((token) => token.node === node).map(({ createdAt }) => Date.parse(createdAt))
  return times.length > 0 ? times.reduce((a, b) => Math.max(a, b)) - SECOND : Infinity
}
