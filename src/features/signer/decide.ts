// One attempt at one CSR. Each write names the version that was judged, so of two replicas only one gets through.

import type { Signing } from '../../core/service/own-certificate.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type Csr, csrPath, writeCertificate, writeDecision } from '../../lib/kube/csr.js'
import { ApiError } from '../../lib/kube/failures.js'
import { readNode } from '../../lib/kube/nodes.js'
import { type Certificate, type Chain, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import type { Audit, Decision } from './audit.js'
import type { Job, Turn } from './backlog.js'
import { isOurs, issue, leafIn } from './certificate.js'
import type { Claims } from './claims.js'
import { type Facts, type Grant, judge, nodeOf } from './policy.js'
import { decisionOf, isPending, type Requests } from './requests.js'
import { type Denial, deny } from './verdict.js'

export interface CsrJob extends Job {
  name: string
  uid: string | undefined
  /** When it was first found wanting in a way that time may mend. */
  doubtedAt?: number
  /** A chain in PEM that is signed, and not known to be written. */
  signed?: string | undefined
  /** Sent, and not answered. */
  sent?: Decision | undefined
}

export interface Desk {
  client: KubeClient
  requests: Requests
  claims: Claims
  audit: Audit
  facts(): Promise<Facts>
  signing: (() => Promise<Signing>) | undefined
  patienceMs: number
  signal: AbortSignal
}

const APPROVED = 'CertletApproved'
const FOREIGN = deny('CertletForeignCertificate', 'it holds a certificate that this signer would not issue for it')

export async function attempt(job: CsrJob, desk: Desk): Promise<Turn> {
  try {
    const csr = await pendingCsr(job, desk)
    return csr ? await decide(csr, job, desk) : 'done'
  } catch (error) {
    // Another writer came first, or the CSR is gone: the next attempt reads it anew.
    if (error instanceof ApiError && (error.status === 409 || error.status === 404)) {
      job.sent = undefined
      return 'early'
    }
    if (!desk.signal.aborted) desk.audit.failed(job.name, error)
    return 'failed'
  }
}

async function pendingCsr(job: CsrJob, { client, requests, audit, signal }: Desk): Promise<Csr | undefined> {
  const { name, uid, sent } = job
  const known = requests.items.get(name)
  if (!sent && !(known?.pending && known.uid === uid)) return undefined
  const csr = (sent ? undefined : requests.takeWhole(name)) ?? (await client.find<Csr>(csrPath(name), { signal }))
  if (!csr || csr.metadata.uid !== uid) return undefined
  if (isPending(csr)) return csr
  if (sent && decisionOf(csr)?.message === sent.message) audit.decided(csr, sent)
  return undefined
}

async function decide(csr: Csr, job: CsrJob, desk: Desk): Promise<Turn> {
  const verdict = judge(csr.spec, await desk.facts())
  if ('reason' in verdict) return refuse(csr, verdict, job, desk)
  const found = csr.status?.certificate
  if (!desk.signing) {
    if (found) return refuse(csr, FOREIGN, job, desk)
    const message = 'certlet checked the request, and leaves the signing to Kubernetes'
    const details = { node: verdict.node, names: verdict.names }
    return conclude(csr, { outcome: 'approved', reason: APPROVED, message, details }, job, desk)
  }
  const signing = await desk.signing()
  const grant = { ...verdict, lifetimeMs: Math.min(verdict.lifetimeMs, signing.lifetimeMs) }
  if (!found) return signFirst(csr, grant, signing, job, desk)
  // A leader died between its two writes. A certificate cannot be replaced, so it is this one or none.
  const leaf = leafIn(found)
  return leaf && isOurs(leaf, grant, signing) ? approve(csr, grant, leaf, job, desk) : refuse(csr, FOREIGN, job, desk)
}

/** Were the approval first, kube-controller-manager would sign with the cluster's CA. */
async function signFirst(csr: Csr, grant: Grant, signing: Signing, job: CsrJob, desk: Desk): Promise<Turn> {
  const [earlier, ...rest] = job.signed ? parseCertificates(job.signed) : []
  const chain: Chain = earlier && isOurs(earlier, grant, signing) ? [earlier, ...rest] : await issue(grant, signing)
  job.signed = toPem(chain)
  const written = await writeCertificate(desk.client, csr, job.signed, { signal: desk.signal })
  job.signed = undefined
  return isPending(written) ? approve(written, grant, chain[0], job, desk) : 'done'
}

function approve(csr: Csr, { node }: Grant, leaf: Certificate, job: CsrJob, desk: Desk): Promise<Turn> {
  const { serial, sans: names, notAfter } = leaf
  desk.claims.noteIssued(node, csr, true, () => leaf)
  const message = `certlet issued the certificate with the serial ${serial}`
  const details = { node, names, serial, notAfter: notAfter.toISOString() }
  return conclude(csr, { outcome: 'issued', reason: APPROVED, message, details }, job, desk)
}

async function refuse(csr: Csr, denial: Denial, job: CsrJob, desk: Desk): Promise<Turn> {
  // A kubelet may ask before its Node shows its addresses, and another signer may be between its two writes.
  if (denial.reason === 'CertletNameNotOnNode' || denial === FOREIGN) {
    job.doubtedAt ??= performance.now()
    if (performance.now() - job.doubtedAt < desk.patienceMs) {
      desk.requests.putBack(csr)
      return 'early'
    }
    if (denial !== FOREIGN && (await cacheLags(nodeOf(csr.spec.username) ?? '', desk))) return 'early'
  }
  return conclude(csr, { outcome: 'denied', ...denial }, job, desk)
}

async function cacheLags(name: string, { client, claims, signal }: Desk): Promise<boolean> {
  const cached = claims.node(name)?.addresses ?? []
  // As a list, which takes no right that the watch does not.
  const path = `/api/v1/nodes?fieldSelector=${encodeURIComponent(`metadata.name=${name}`)}`
  const [found] = await client.list(path, readNode, { signal })
  return found?.addresses.some((address) => !cached.includes(address)) === true
}

async function conclude(csr: Csr, decision: Decision, job: CsrJob, { client, audit, signal }: Desk): Promise<Turn> {
  const { outcome, reason, message } = decision
  job.sent = decision
  await writeDecision(client, csr, { type: outcome === 'denied' ? 'Denied' : 'Approved', reason, message }, { signal })
  audit.decided(csr, decision)
  return 'done'
}
