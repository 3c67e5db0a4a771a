// Decides which of a node's certificates are renewed, and for how long.
import { DAY, MINUTE, YEAR } from '../../../lib/duration.js'
import { type CaTarget, targetFor } from '../ca/targets.js'
import { rotatedLoginPath } from '../files/kubelet-login.js'
import { isUnusable } from '../inventory/judge.js'
import { isDue, issuerOf, lifeOf } from '../inventory/life.js'
import type { LeafOrder } from '../issue/replacements.js'
import { caCertificatesOf, caOf } from '../lookup.js'
import type { Leaf, NodePki } from '../model.js'
import { type SanChange, sansAfter } from '../sans/change.js'
import { missesTarget } from './misses-target.js'

export interface Policy {
  ifNeeded: boolean
  /** From --lifetime, or from kubeadm's configuration. */
  lifetimeMs: number | undefined
  sans: SanChange | undefined
  targets: readonly CaTarget[]
  /** For --resume: what was written since then counts as renewed. */
  resumedSince?: Date | undefined
}

/** `after` is the node with its CAs at their targets. */
export function ordersFor(pki: NodePki, policy: Policy, now = new Date(), after = pki): LeafOrder[] {
  return pki.leaves.flatMap((leaf) => {
    const target = targetFor(policy.targets, leaf.ca)
    const isOutdated = target !== undefined && missesTarget(pki, leaf, target)
    const names = policy.sans && sansAfter(policy.sans, leaf)
    if (!names && !isOutdated && !mustRenew(after, leaf, policy, now)) return []
    return { leaf, names, lifetimeMs: policy.lifetimeMs ?? usualLifetime(pki, leaf) }
  })
}

function mustRenew(pki: NodePki, leaf: Leaf, { ifNeeded, resumedSince }: Policy, now: Date): boolean {
  const [certificate] = leaf.chain
  if (!certificate || isUnusable(pki, leaf, now)) return true
  // The kubelet rotates another file, and reads the embedded login again at each start.
  if (leaf.storage.kind === 'embedded' && rotatedLoginPath(pki, leaf)) return true
  if (leaf.rotatesItself) return false
  const wasResumed = resumedSince && leaf.modifiedAt && leaf.modifiedAt >= resumedSince
  if (!ifNeeded && !wasResumed) return true
  return isDue(certificate, caOf(pki, leaf.ca), now) && !endsWithCa(pki, leaf)
}

/** A new certificate would end on the same day. */
function endsWithCa(pki: NodePki, leaf: Leaf): boolean {
  const issuer = issuerOf(leaf.chain, caCertificatesOf(pki, leaf.ca))
  const [certificate] = leaf.chain
  return !!issuer && !!certificate && issuer.notAfter.getTime() - certificate.notAfter.getTime() < MINUTE
}

/** kubeadm's year, unless the certificate was made to last longer. Nothing is taken from a kubelet's login. */
function usualLifetime(pki: NodePki, leaf: Leaf): number {
  const [certificate] = leaf.chain
  if (!certificate || leaf.name === 'kubelet.conf') return YEAR
  return Math.max(YEAR, Math.floor(lifeOf(certificate, caOf(pki, leaf.ca)) / DAY) * DAY)
}
