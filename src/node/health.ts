import { day, listed } from '../text.js'
import type { Certificate } from '../x509/certificate.js'
import { trustProblem } from '../x509/verify.js'
import type { Pair } from './facts.js'
import { shows } from './pair-change.js'
import type { Sighting } from './probe.js'
import type { NameChoice } from './san-policy.js'

/** In the order in which they apply. */
export const STATUSES = [
  'not-enrolled',
  'unreachable',
  'not-serving',
  'stale',
  'expired',
  'untrusted',
  'san-drift',
  'expiring',
  'ok',
] as const
export type Status = (typeof STATUSES)[number]

export interface Health {
  status: Status
  detail?: string
}

/** What a node's certificate is measured against. */
export interface Expected {
  trusted: readonly Certificate[]
  choice: NameChoice
  holderOf(name: string): string | undefined
  now: Date
  /** The kubelet asks for its certificates. */
  renewsItself?: boolean
}

export function judgeServed(served: Sighting, installed: Pair, expected: Expected): Health {
  if (!shows(served, installed.chain)) return { status: 'stale', detail: 'the files hold another certificate' }
  if (installed.broken) return { status: 'stale', detail: 'kubelet.key does not match: the kubelet would not restart' }
  return judgeChain(served.chain, expected)
}

export function judgeChain(chain: readonly [Certificate, ...Certificate[]], expected: Expected): Health {
  const [leaf] = chain
  if (leaf.notAfter < expected.now) return { status: 'expired', detail: `since ${day(leaf.notAfter)}` }
  const problem = trustProblem(chain, expected.trusted, expected.now)
  if (problem !== undefined) return { status: 'untrusted', detail: problem }
  const drift = sanDrift(leaf, expected)
  if (drift !== undefined) return { status: 'san-drift', detail: drift }
  if (expected.renewsItself) {
    const detail = 'its kubelet should have renewed it by now'
    return isPastRenewal(leaf, expected.now) ? { status: 'expiring', detail } : { status: 'ok' }
  }
  return isExpiring(leaf, expected.now)
    ? { status: 'expiring', detail: 'under a third of its life is left' }
    : { status: 'ok' }
}

export function isExpiring({ notBefore, notAfter }: Certificate, now: Date): boolean {
  return notAfter.getTime() - now.getTime() < (notAfter.getTime() - notBefore.getTime()) / 3
}

/** A kubelet that asks for its certificates does so at 70–90% of the life of the one it has. */
export function isPastRenewal({ notBefore, notAfter }: Certificate, now: Date): boolean {
  return notAfter.getTime() - now.getTime() < (notAfter.getTime() - notBefore.getTime()) / 10
}

function sanDrift(leaf: Certificate, expected: Expected): string | undefined {
  const { choice } = expected
  const missing = [...choice.names, ...choice.withheld.map(({ name }) => name)].filter(
    (name) => !leaf.sans.includes(name),
  )
  return missing.length > 0 ? `lacks ${listed(missing, 5)}` : anothersName(leaf, expected)
}

export function anothersName({ sans }: Certificate, { choice, holderOf }: Expected): string | undefined {
  const taken = sans.find((name) => !choice.given.includes(name) && holderOf(name) !== undefined)
  return taken === undefined ? undefined : `holds ${taken}, which belongs to ${holderOf(taken)}`
}
