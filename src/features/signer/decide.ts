// Decides one CSR. Each write names the resource version that was evaluated, so of two replicas only one succeeds.
import type { Signing } from '../../core/service/certificate.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type Csr, csrPath, writeCertificate, writeDecision } from '../../lib/kube/csr.js'
import { ApiError } from '../../lib/kube/failures.js'
import { readNode } from '../../lib/kube/nodes.js'
import { type Certificate, type Chain, toPem } from '../../lib/x509/certificate.js'
import type { Audit, Decision } from './audit.js'
import type { AttemptResult, Job } from './backlog.js'
import { issueCertificate, leafIn, matchesGrant } from './certificate.js'
import { type CsrWatch, decisionOf, isPending } from './csr-watch.js'
import { type Denial, deny } from './names.js'
import type { NodeClaims } from './node-claims.js'
import { evaluateCsr, type Grant, nodeOf, type PolicyFacts } from './policy.js'

export interface SignerContext {
  client: KubeClient
  csrs: CsrWatch
  claims: NodeClaims
  audit: Audit
  facts(): Promise<PolicyFacts>
  /** Undefined if the signer only approves. */
  signing: (() => Promise<Signing>) | undefined
  /** How long a denial is put off if waiting may remove its cause. */
  graceMs: number
  signal: AbortSignal
}

const APPROVED = 'CertletApproved'
const FOREIGN = deny('CertletForeignCertificate', 'it holds a certificate that this signer would not issue for it')

/** The work on one CSR, which may take several attempts. */
export class CsrJob implements Job {
  /** When its denial was first put off. */
  #graceSince: number | undefined
  /** Signed, but not known to be written. The next attempt reuses it. */
  #unwritten: Chain | undefined
  /** Sent to the API server, which may have stored it even if the call failed. */
  #sent: Decision | undefined

  constructor(
    private readonly name: string,
    private readonly uid: string | undefined,
    readonly owner: string,
    private readonly context: SignerContext,
  ) {}

  async attempt(): Promise<AttemptResult> {
    try {
      const csr = await this.#readIfPending()
      return csr ? await this.#decide(csr) : 'done'
    } catch (error) {
      // Another writer came first, or the CSR is gone. The next attempt reads it again.
      if (error instanceof ApiError && (error.status === 409 || error.status === 404)) {
        this.#sent = undefined
        return 'not-yet'
      }
      if (!this.context.signal.aborted) this.context.audit.failed(this.name, error)
      return 'failed'
    }
  }

  async #readIfPending(): Promise<Csr | undefined> {
    const { client, csrs, audit, signal } = this.context
    const { name, uid } = this
    const sent = this.#sent
    const known = csrs.informer.items.get(name)
    if (!sent && !(known?.pending && known.uid === uid)) return undefined
    const csr = (sent ? undefined : csrs.takeCached(name)) ?? (await client.find<Csr>(csrPath(name), { signal }))
    if (!csr || csr.metadata.uid !== uid) return undefined
    if (isPending(csr)) return csr
    // The decision was stored, and only the response was lost.
    if (sent && decisionOf(csr)?.message === sent.message) audit.decided(csr, sent)
    return undefined
  }

  async #decide(csr: Csr): Promise<AttemptResult> {
    const verdict = evaluateCsr(csr.spec, await this.context.facts())
    if ('reason' in verdict) return this.#deny(csr, verdict)
    const existing = csr.status?.certificate
    if (!this.context.signing) {
      if (existing) return this.#deny(csr, FOREIGN)
      const message = 'certlet checked the request, and leaves the signing to Kubernetes'
      const details = { node: verdict.node, names: verdict.names }
      return this.#writeDecision(csr, { outcome: 'approved', reason: APPROVED, message, details })
    }
    const signing = await this.context.signing()
    const grant = { ...verdict, lifetimeMs: Math.min(verdict.lifetimeMs, signing.lifetimeMs) }
    if (!existing) return this.#signThenApprove(csr, grant, signing)
    // A leader died between its two writes. A CSR's certificate cannot be replaced, so approve this one or deny.
    const leaf = leafIn(existing)
    if (leaf && matchesGrant(leaf, grant, signing.certificate)) return this.#approve(csr, grant, leaf)
    return this.#deny(csr, FOREIGN)
  }

  /** If the approval came first, kube-controller-manager would sign with the cluster's CA. */
  async #signThenApprove(csr: Csr, grant: Grant, signing: Signing): Promise<AttemptResult> {
    const { client, signal } = this.context
    const earlier = this.#unwritten
    const isReusable = earlier && matchesGrant(earlier[0], grant, signing.certificate)
    const chain = isReusable ? earlier : await issueCertificate(grant, signing)
    this.#unwritten = chain
    const written = await writeCertificate(client, csr, toPem(chain), { signal })
    this.#unwritten = undefined
    return isPending(written) ? this.#approve(written, grant, chain[0]) : 'done'
  }

  #approve(csr: Csr, { node }: Grant, leaf: Certificate): Promise<AttemptResult> {
    const { serial, sans: names, notAfter } = leaf
    this.context.claims.noteIssued(node, csr, true, () => leaf)
    const message = `certlet issued the certificate with the serial ${serial}`
    const details = { node, names, serial, notAfter: notAfter.toISOString() }
    return this.#writeDecision(csr, { outcome: 'issued', reason: APPROVED, message, details })
  }

  async #deny(csr: Csr, denial: Denial): Promise<AttemptResult> {
    // A kubelet may ask before its Node shows its addresses, and another signer may be between its two writes.
    if (denial.reason === 'CertletNameNotOnNode' || denial === FOREIGN) {
      this.#graceSince ??= performance.now()
      if (performance.now() - this.#graceSince < this.context.graceMs) {
        this.context.csrs.putBack(csr)
        return 'not-yet'
      }
      if (denial !== FOREIGN && (await this.#isNodeWatchBehind(nodeOf(csr.spec.username) ?? ''))) return 'not-yet'
    }
    return this.#writeDecision(csr, { outcome: 'denied', ...denial })
  }

  async #isNodeWatchBehind(node: string): Promise<boolean> {
    const { client, claims, signal } = this.context
    const cached = claims.node(node)?.addresses ?? []
    // A list rather than a get, so that the signer needs no permission beyond those for its watch.
    const path = `/api/v1/nodes?fieldSelector=${encodeURIComponent(`metadata.name=${node}`)}`
    const [found] = await client.list(path, readNode, { signal })
    return found?.addresses.some((address) => !cached.includes(address)) === true
  }

  async #writeDecision(csr: Csr, decision: Decision): Promise<AttemptResult> {
    const { client, audit, signal } = this.context
    const { outcome, reason, message } = decision
    this.#sent = decision
    const type = outcome === 'denied' ? 'Denied' : 'Approved'
    await writeDecision(client, csr, { type, reason, message }, { signal })
    audit.decided(csr, decision)
    return 'done'
  }
}
