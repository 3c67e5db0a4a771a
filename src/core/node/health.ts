import { day } from '../../lib/text.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { trustProblem } from '../../lib/x509/verify.js'
import { type ExpectedNames, nameDrift, type Profile, profileDrift } from './drift.js'
import type { Pair } from './facts.js'
import { type ServedCertificate, servesChain } from './probe.js'

/** Where several apply, the first counts. */
export type Status =
  | 'not-enrolled'
  | 'unreachable'
  | 'not-serving'
  | 'stale'
  | 'expired'
  | 'untrusted'
  | 'san-drift'
  | 'expiring'
  | 'drift'
  | 'ok'

export interface Health {
  status: Status
  detail?: string
}

/** What a node's certificate is measured against. */
export interface Expected extends ExpectedNames {
  trusted: readonly Certificate[]
  profile?: Profile | undefined
  now: Date
  /** The kubelet requests its own certificates (serverTLSBootstrap). */
  renewsItself?: boolean
}

export function judgeServed(served: ServedCertificate, installed: Pair, expected: Expected): Health {
  if (!servesChain(served, installed.chain)) return { status: 'stale', detail: 'the files hold another certificate' }
  if (installed.broken) return { status: 'stale', detail: 'kubelet.key does not match: the kubelet would not restart' }
  if (installed.unusable) return { status: 'not-serving', detail: installed.unusable }
  return judgeChain(served.chain, expected)
}

export function judgeChain(chain: Chain, expected: Expected): Health {
  const [leaf] = chain
  if (leaf.notAfter < expected.now) return { status: 'expired', detail: `since ${day(leaf.notAfter)}` }
  const problem = trustProblem(chain, expected.trusted, expected.now)
  if (problem !== undefined) return { status: 'untrusted', detail: problem }
  const names = nameDrift(leaf, expected)
  if (names !== undefined) return { status: 'san-drift', detail: names }
  if ((expected.renewsItself ? isPastRenewal : isExpiring)(leaf, expected.now)) {
    const detail = expected.renewsItself
      ? 'its kubelet should have renewed it by now'
      : 'under a third of its life is left'
    return { status: 'expiring', detail }
  }
  const drift = expected.profile && profileDrift(leaf, expected.profile)
  return drift === undefined ? { status: 'ok' } : { status: 'drift', detail: drift }
}

export function isExpiring({ notBefore, notAfter }: Certificate, now: Date): boolean {
  return notAfter.getTime() - now.getTime() < (notAfter.getTime() - notBefore.getTime()) / 3
}

/** With serverTLSBootstrap, a kubelet requests a new certificate at 70–90% of the present one's life. */
export function renewedBy({ notBefore, notAfter }: Certificate): Date {
  return new Date(notAfter.getTime() - (notAfter.getTime() - notBefore.getTime()) / 10)
}

export function isPastRenewal(certificate: Certificate, now: Date): boolean {
  return now > renewedBy(certificate)
}
