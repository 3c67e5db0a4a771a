// The cluster's kubelet-serving CSRs, in bounded memory.
import type { KubeClient } from '../../lib/kube/client.js'
import { CSRS, type Csr, conditionOf, KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { type Informer, startInformer } from '../../lib/kube/informer.js'
import { shorten } from '../../lib/text.js'
import { leafIn } from './certificate.js'
import type { Claims } from './claims.js'
import { nodeOf } from './policy.js'

export interface Summary {
  uid: string | undefined
  requester: string
  pending: boolean
  /** The decision of an approver that is not certlet. */
  rival: { type: string; reason: string } | undefined
}

export interface Requests extends Informer<Summary> {
  /** A pending CSR as it was last seen, if there was room for it. It is handed out once. */
  takeWhole(name: string): Csr | undefined
  /** Spares the next attempt a call. */
  putBack(csr: Csr): void
}

const PATH = `${CSRS}?fieldSelector=${encodeURIComponent(`spec.signerName=${KUBELET_SERVING_SIGNER}`)}`
// A kubelet's CSR is about 1 kB.
const MAX_KEPT_LENGTH = 16 * 1024
const MAX_TOTAL_LENGTH = 16 * 1024 * 1024

export const decisionOf = (csr: Csr) => conditionOf(csr, 'Denied') ?? conditionOf(csr, 'Approved')
export const isPending = (csr: Csr): boolean => !conditionOf(csr, 'Approved', 'Denied', 'Failed')

export function followRequests(
  client: KubeClient,
  claims: Claims,
  handlers: { onChange(name: string, now?: Summary, before?: Summary): void; onTrouble(error: unknown): void },
): Requests {
  const whole = new Map<string, string>()
  let total = 0
  const drop = (name: string): string | undefined => {
    const json = whole.get(name)
    total -= json?.length ?? 0
    whole.delete(name)
    return json
  }
  const hold = (name: string, csr: Csr): void => {
    // The API server keeps the managed fields of an update that has none.
    const json = JSON.stringify({ ...csr, metadata: { ...csr.metadata, managedFields: undefined } })
    if (json.length > MAX_KEPT_LENGTH) return
    whole.set(name, json)
    total += json.length
    if (total > MAX_TOTAL_LENGTH)
      for (const oldest of whole.keys()) if (drop(oldest) && total < MAX_TOTAL_LENGTH / 2) break
  }
  const keep = (item: unknown): Summary | undefined => {
    const csr = item as Csr
    if (csr.spec?.signerName !== KUBELET_SERVING_SIGNER) return undefined
    const { name = '', uid } = csr.metadata
    const [pending, decision, node] = [isPending(csr), decisionOf(csr), nodeOf(csr.spec.username)]
    drop(name)
    if (pending) hold(name, csr)
    const ours = decision?.reason?.startsWith('Certlet') === true
    const field = csr.status?.certificate
    if (node && field && decision?.type === 'Approved') claims.noteIssued(node, csr, ours, () => leafIn(field))
    const rival = decision && !ours ? { type: decision.type, reason: shorten(decision.reason ?? '') } : undefined
    return { uid, requester: csr.spec.username ?? '', pending, rival }
  }
  const follower = startInformer(client, PATH, {
    keep,
    onError: handlers.onTrouble,
    onChange(name, now, before) {
      if (!now) drop(name)
      handlers.onChange(name, now, before)
    },
  })
  return {
    items: follower.items,
    synced: follower.synced,
    staleReason: () => follower.staleReason(),
    close: () => follower.close(),
    takeWhole: (name) => JSON.parse(drop(name) ?? 'null') ?? undefined,
    putBack(csr) {
      const { name = '' } = csr.metadata
      if (!whole.has(name) && follower.items.get(name)?.pending) hold(name, csr)
    },
  }
}
