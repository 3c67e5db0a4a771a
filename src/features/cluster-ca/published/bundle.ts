// Compares a bundle in the API with a target.
import { listed, quoted } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { bundleFor, type CaTarget, casOfTarget } from '../../cluster-certs/index.js'

/** False for a bundle with another purpose, such as one for a load balancer that ends TLS itself. */
export const isCopyOf = (target: CaTarget, present: readonly Certificate[]): boolean =>
  sharesCa(present, casOfTarget(target))

/** In any order, since Kubernetes keeps its own. */
export function hasSameCertificates(one: readonly Certificate[], other: readonly Certificate[]): boolean {
  const fingerprints = (cas: readonly Certificate[]) => new Set(cas.map(({ fingerprint }) => fingerprint))
  const [first, second] = [fingerprints(one), fingerprints(other)]
  return first.size === second.size && [...first].every((fingerprint) => second.has(fingerprint))
}

export const isOutdated = (target: CaTarget, present: readonly Certificate[]): boolean =>
  isCopyOf(target, present) && !hasSameCertificates(present, bundleFor(target, present))

/** Anyone with an admin's login can add a CA to these bundles, so one that stays is named. */
export function otherCaNotices(where: string, target: CaTarget, present: readonly Certificate[]): string[] {
  const others = present.filter((ca) => !isCopyOf(target, [ca])).map(({ subject }) => quoted(subject))
  if (others.length === 0) return []
  if (!isCopyOf(target, present))
    return [`${where} was left as it is: it holds ${listed(others, 3)}, and not the cluster's CA.`]
  return [`${where} also trusts ${listed(others, 3)}. Remove that by hand unless you expect it.`]
}
