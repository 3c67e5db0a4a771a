// A folder that is restored or cloned on another machine has no local copies, and knows nothing of later renewals.
import { type CredentialLog, renewalCredentialId } from '../../../core/folder/credentials.js'
import type { Enrollment, IssuedToAgent } from '../../../core/folder/model.js'
import type { Snapshot } from '../../../core/service/live-folder.js'
import { SECOND } from '../../../lib/duration.js'
import { type Certificate, parseCertificatesOrNone } from '../../../lib/x509/certificate.js'
import { backdating, commonName } from '../../../lib/x509/issue.js'
import { nodeUser } from '../../../lib/x509/subject.js'
import { hashOfKey } from './requests.js'

/**
 * Rebuilds a node's enrollment from its certificate. The folder's CA must have issued that to this node, and the folder
 * must know of neither it nor anything later. A later certificate wins, so a node displaces a thief of its earlier key.
 */
export function recoverEnrollment(
  { folder, bundle }: Snapshot,
  credentials: CredentialLog,
  node: string,
  pem: string,
  holdsKey: (hash: string) => boolean,
): (Enrollment & { current: IssuedToAgent; provenAt: string }) | undefined {
  const [leaf] = parseCertificatesOrNone(pem)
  const issuer = leaf && bundle.find((ca) => leaf.isSignedBy(ca))
  if (!leaf || !issuer || !isFor(leaf, node) || folder.find(node)?.managedBy !== 'agent') return undefined
  const key = hashOfKey(leaf.publicKey)
  if (!holdsKey(key) || credentials.endingOf(renewalCredentialId(leaf))) return undefined

  const known = folder.state.get(node).enrollment
  // Vault backdates by only seconds, so notBefore is close enough to the time of issue.
  const issued = leaf.notBefore.getTime() + (folder.settings.vault ? 0 : backdatingOf(leaf))
  const since = known ? lastProof(known) : lastToken(credentials, node)
  if (!(issued > Math.max(since, credentials.removedAt(node)))) return undefined
  if (folder.ledger.has(leaf)) return undefined

  const issuedAt = new Date(issued).toISOString()
  const { serial, sans, notAfter } = leaf
  return {
    subject: known?.subject ?? `certificate:${serial}`,
    names: known?.names ?? [],
    ...(known?.joinedBy && { joinedBy: known.joinedBy }),
    current: { key, serial, sans: [...sans], issuedAt, notAfter: notAfter.toISOString(), issuer: issuer.fingerprint },
    // The end of that second, so that no other certificate of the same second counts as later.
    provenAt: new Date(issued + SECOND).toISOString(),
  }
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
