// The one verdict on a certificate, for status, doctor and renew.
import { renewedBy } from '../../../core/node/health.js'
import { YEAR } from '../../../lib/duration.js'
import { day, printable, quoted } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { caOf } from '../lookup.js'
import type { CaFile, Leaf, LeafName, NodePki } from '../model.js'
import { describeEnd, dueDateOf, issuerOf } from './life.js'

/** Where several apply, the first counts. */
type PkiStatus =
  'unreadable' | 'expired' | 'key-mismatch' | 'untrusted' | 'stale' | 'not-serving' | 'expiring' | 'unchecked' | 'ok'

export interface Verdict {
  status: PkiStatus
  detail?: string
  /** If it is ok: when its dates will make it `expiring`. */
  okUntil?: Date
}

const SERVING: readonly LeafName[] = ['apiserver', 'etcd-server', 'etcd-peer']

export function statusOf(pki: NodePki, leaf: Leaf, now: Date): Verdict {
  const [certificate] = leaf.chain
  if (!certificate) return { status: 'unreadable', detail: leaf.problem ?? 'it holds no certificate' }
  const dates = judgeDates(certificate, now, caOf(pki, leaf.ca))
  if (dates.status === 'expired') return dates
  if (leaf.keyMatches === false) return { status: 'key-mismatch', detail: keyProblem(leaf) }
  const distrust = whyUntrusted(leaf.chain, certificate, caOf(pki, leaf.ca), now)
  if (distrust) return { status: 'untrusted', detail: distrust }
  if (leaf.isStale) return staleVerdict(leaf.usedBy ?? 'a process', leaf.served, now)
  const silence = whyNotServed(pki, leaf)
  if (silence) return { status: 'not-serving', detail: silence }
  const isLeftToKubelet = leaf.rotatesItself && pki.facts.listener !== undefined
  const life = isLeftToKubelet ? judgeSelfRenewing(certificate, now) : dates
  if (life.status !== 'ok' || leaf.keyMatches) return life
  const why = pki.facts.hasOpenssl ? 'its key cannot be read' : 'the node has no openssl'
  return { status: 'unchecked', detail: `${why}, so only its dates and its issuer were checked` }
}

/** No peer accepts it as it is. */
export function isUnusable(pki: NodePki, leaf: Leaf, now = new Date()): boolean {
  return ['unreadable', 'expired', 'key-mismatch', 'untrusted'].includes(statusOf(pki, leaf, now).status)
}

/** By its dates alone. A CA lasts ten years, and is not expiring before its last. */
export function judgeDates(certificate: Certificate, now: Date, ca?: CaFile): Verdict {
  const { notBefore, notAfter, isCa, issuer, subject } = certificate
  if (notAfter < now) return { status: 'expired', detail: `since ${day(notAfter)}` }
  if (notBefore > now) return { status: 'untrusted', detail: `it is not valid until ${notBefore.toISOString()}` }
  const lastYear = isCa || issuer === subject ? notAfter.getTime() - YEAR : 0
  const okUntil = new Date(Math.max(dueDateOf(certificate, ca).getTime(), lastYear))
  if (now <= okUntil) return { status: 'ok', okUntil }
  return { status: 'expiring', detail: 'under a third of its life is left' }
}

/** For a valid certificate that a running kubelet replaces by itself. */
export function judgeSelfRenewing(certificate: Certificate, now: Date): Verdict {
  const okUntil = renewedBy(certificate)
  if (now <= okUntil) return { status: 'ok', okUntil }
  return { status: 'expiring', detail: 'its kubelet should have renewed it by now' }
}

export function staleVerdict(process: string, held: Certificate | undefined, now: Date): Verdict {
  if (!held)
    return {
      status: 'stale',
      detail: `${process} started before it was written, and holds an earlier one that may expire at any time`,
    }
  return {
    status: 'stale',
    detail: `${process} still uses another certificate, which ${describeEnd(held.notAfter, now)}`,
  }
}

function keyProblem({ storage }: Leaf): string {
  const key = storage.kind === 'files' ? `the key in ${printable(storage.keyPath)}` : 'its key'
  return `${key} is missing, damaged, or another certificate's`
}

function whyUntrusted(
  chain: readonly Certificate[],
  leaf: Certificate,
  ca: CaFile | undefined,
  now: Date,
): string | undefined {
  if (!ca) return 'its CA cannot be read'
  const issuer = issuerOf(chain, ca.certificates)
  if (!issuer) return `the CA in ${printable(ca.path)} did not sign it`
  const path = leaf.isSignedBy(issuer) ? [issuer] : [...chain.slice(1), issuer]
  const expired = path.find(({ notAfter }) => notAfter < now)
  if (expired) return `its CA ${quoted(expired.subject)} expired on ${day(expired.notAfter)}`
  return leaf.notBefore > now ? judgeDates(leaf, now).detail : undefined
}

function whyNotServed({ components, facts }: NodePki, { name, usedBy, served }: Leaf): string | undefined {
  if (!SERVING.includes(name) || served) return undefined
  const component = components.find((one) => one.name === usedBy)
  if (!component?.pid) return `${usedBy} is not running`
  const address = name === 'etcd-peer' ? component.peerAddress : component.address
  return address && facts.hasOpenssl ? `${usedBy} completes no handshake on ${printable(address)}` : undefined
}
