import { ledgerEntry } from '../../core/folder/ledger.js'
import type { Signing } from '../../core/service/certificate.js'
import { formatDuration, MINUTE } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, type Chain, matchesKey, parseCertificatesOrNone } from '../../lib/x509/certificate.js'
import { REPLACE_CA } from '../../lib/x509/issue.js'
import { NODES_GROUP, nodeUser } from '../../lib/x509/subject.js'
import type { Grant } from './policy.js'

/** A kubelet renews between 70% and 90% of the way from notBefore to notAfter. */
const EARLIEST_RENEWAL = 0.7

/** Reads a CSR's `status.certificate`, which is PEM in base64. Undefined if it is not a certificate. */
export const leafIn = (field: string): Certificate | undefined =>
  parseCertificatesOrNone(Buffer.from(field, 'base64').toString())[0]

function hasSubject(leaf: Certificate, node: string): boolean {
  const parts = leaf.subject.split(', ')
  return parts.includes(`O=${NODES_GROUP}`) && parts.includes(`CN=${nodeUser(node)}`)
}

/** Whether this CA issued the certificate for this request, and it holds only names that would be granted now. */
export function matchesGrant(leaf: Certificate, { node, request, names }: Grant, ca: Certificate): boolean {
  return (
    leaf.isSignedBy(ca) &&
    matchesKey(leaf, request.publicKey) &&
    hasSubject(leaf, node) &&
    !leaf.isCa &&
    leaf.servesTls &&
    leaf.notAfter.getTime() > Date.now() &&
    request.sans.every((name) => leaf.sans.includes(name)) &&
    leaf.sans.every((name) => names.includes(name))
  )
}

/** If a new certificate differs from the request or is already due, the kubelet files another CSR at once. */
function refuseRenewalLoop(leaf: Certificate, { node, request, lifetimeMs }: Grant, ca: Certificate): void {
  const refusal = (fault: string, hint: string) =>
    new CertletError('certificate-unfit', `the kubelet would ask again at once, as its certificate ${fault}`, hint)
  if (!hasSubject(leaf, node)) {
    const hint = `A Vault role needs organization=${NODES_GROUP}, and must keep the whole common name.`
    throw refusal(`has the subject ${quoted(leaf.subject)}`, hint)
  }
  const respelled = request.spellings?.find((name) => !leaf.der.includes(name))
  if (respelled) throw refusal(`lacks ${respelled}, with its capitals`, 'Give the Node its DNS names in lower case.')
  const [start, end] = [leaf.notBefore.getTime(), leaf.notAfter.getTime()]
  const dueIn = start + EARLIEST_RENEWAL * (end - start) - Date.now()
  if (dueIn >= Math.min(MINUTE, lifetimeMs / 4)) return
  throw refusal(
    `is due for renewal in ${formatDuration(Math.max(0, dueIn))}`,
    ca.notAfter.getTime() < Date.now() + lifetimeMs
      ? REPLACE_CA
      : "Lengthen --lifetime, or shorten the not_before_duration of Vault's role.",
  )
}

/** The certificate is in the ledger before this returns, so before anybody can read it. */
export async function issueCertificate(grant: Grant, signing: Signing): Promise<Chain> {
  const { node, request, pem, names, lifetimeMs } = grant
  const verbatim = { spellings: request.spellings ?? [] }
  const order = { nodeName: node, request: pem, key: request.publicKey, names, lifetimeMs, verbatim }
  const chain = await signing.authority.issue(order)
  const [leaf] = chain
  refuseRenewalLoop(leaf, grant, signing.certificate)
  await signing.ledger?.record(ledgerEntry(node, names, leaf, signing.certificate))
  return chain
}
