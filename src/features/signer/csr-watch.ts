import { errorFields, type Log } from '../../core/service/log.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { CSRS, type Csr, conditionOf, KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { Informer } from '../../lib/kube/informer.js'
import { shorten } from '../../lib/text.js'
import { leafIn } from './certificate.js'
import type { NodeClaims } from './node-claims.js'
import { nodeOf } from './policy.js'

export interface CsrSummary {
  uid: string | undefined
  requester: string
  pending: boolean
  /** The decision of an approver other than certlet. */
  rival: { type: string; reason: string } | undefined
}

const PATH = `${CSRS}?fieldSelector=${encodeURIComponent(`spec.signerName=${KUBELET_SERVING_SIGNER}`)}`
// A kubelet's CSR is about 1 kB.
const MAX_CACHED_LENGTH = 16 * 1024
const MAX_TOTAL_LENGTH = 16 * 1024 * 1024

export const decisionOf = (csr: Csr) => conditionOf(csr, 'Denied') ?? conditionOf(csr, 'Approved')
export const isPending = (csr: Csr): boolean => !conditionOf(csr, 'Approved', 'Denied', 'Failed')

/** Watches the kubelet-serving CSRs in bounded memory: a summary of each, and as many whole pending ones as fit. */
export class CsrWatch {
  readonly informer: Informer<CsrSummary>
  /** Pending CSRs as JSON, oldest first. */
  readonly #cached = new Map<string, string>()
  #totalLength = 0

  constructor(
    client: KubeClient,
    private readonly claims: NodeClaims,
    log: Log,
    onChange: (name: string, now?: CsrSummary, before?: CsrSummary) => void,
  ) {
    this.informer = new Informer(client, PATH, {
      keep: (item) => this.#summarise(item as Csr),
      onChange: (name, now, before) => {
        if (!now) this.#evict(name)
        onChange(name, now, before)
      },
      onError: (error) =>
        log('warn', 'watch-failed', { resource: 'certificatesigningrequests', ...errorFields(error) }),
    })
  }

  /** Takes a pending CSR out of the cache, if it is there. */
  takeCached(name: string): Csr | undefined {
    const json = this.#evict(name)
    return json === undefined ? undefined : JSON.parse(json)
  }

  /** Saves the next attempt a call to the API server. */
  putBack(csr: Csr): void {
    const { name = '' } = csr.metadata
    if (!this.#cached.has(name) && this.informer.items.get(name)?.pending) this.#cache(name, csr)
  }

  #summarise(csr: Csr): CsrSummary | undefined {
    if (csr.spec?.signerName !== KUBELET_SERVING_SIGNER) return undefined
    const { name = '', uid } = csr.metadata
    const pending = isPending(csr)
    const decision = decisionOf(csr)
    const node = nodeOf(csr.spec.username)
    this.#evict(name)
    if (pending) this.#cache(name, csr)
    const byCertlet = decision?.reason?.startsWith('Certlet') === true
    const certificate = decision?.type === 'Approved' && csr.status?.certificate
    if (node && certificate) this.claims.noteIssued(node, csr, byCertlet, () => leafIn(certificate))
    const rival = decision && !byCertlet ? { type: decision.type, reason: shorten(decision.reason ?? '') } : undefined
    return { uid, requester: csr.spec.username ?? '', pending, rival }
  }

  #cache(name: string, csr: Csr): void {
    // managedFields is large, and the API server keeps it if an update leaves it out.
    const json = JSON.stringify({ ...csr, metadata: { ...csr.metadata, managedFields: undefined } })
    if (json.length > MAX_CACHED_LENGTH) return
    this.#cached.set(name, json)
    this.#totalLength += json.length
    if (this.#totalLength <= MAX_TOTAL_LENGTH) return
    for (const oldest of this.#cached.keys()) {
      this.#evict(oldest)
      if (this.#totalLength < MAX_TOTAL_LENGTH / 2) break
    }
  }

  #evict(name: string): string | undefined {
    const json = this.#cached.get(name)
    this.#totalLength -= json?.length ?? 0
    this.#cached.delete(name)
    return json
  }
}
