// Which of a node's earlier pairs may go back.
import { groupBy } from '../../../lib/collections.js'
import { MINUTE } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed, printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { type CaTarget, targetFor } from '../ca/targets.js'
import type { PreviousPair } from '../files/previous.js'
import { issuerOf, neededEnds } from '../inventory/life.js'
import { caCertificatesOf } from '../lookup.js'
import type { Leaf, NodePki, Replacement } from '../model.js'
import { hasServedChain, isOfDroppedCa } from '../renew/misses-target.js'

// A pair must last through the change that puts it back.
const MARGIN_MS = MINUTE
const RENEW = 'For new certificates, run this with renew in place of rollback.'
const REMOVE_NAME =
  'To take a name from every API server and from kubeadm-config, use certlet cluster renew --remove-san.'

export interface RollbackChoice {
  replacements: Replacement[]
  warnings: string[]
  /** Names each leaf that cannot go back, with the reason. */
  refusal: CertletError | undefined
}

interface Objection {
  reason: string
  hint: string
}

/** A leaf that is on its earlier pair already is left out, so a second rollback changes nothing. */
export function chooseRollback(
  pki: NodePki,
  pairs: readonly PreviousPair[],
  targets: readonly CaTarget[],
  now: Date,
): RollbackChoice {
  const judged = pairs
    .filter(({ leaf, chain }) => !chain[0] || chain[0].fingerprint !== leaf.chain[0]?.fingerprint)
    .map((pair) => ({ ...pair, objection: objectionTo(pair, pki, targets, now) }))
  const replacements = judged.flatMap(({ leaf, chain: [first, ...rest], keyPath, objection }): Replacement[] =>
    first && !objection ? [{ leaf, chain: [first, ...rest], keyPath }] : [],
  )
  const warnings = replacements.flatMap(({ leaf, chain }) => {
    const regained = namesOnlyIn(chain[0], leaf.chain[0])
    return regained ? [`${leaf.name} goes back to a certificate that is valid for ${regained} too`] : []
  })
  return {
    replacements,
    warnings,
    refusal: refusalOf(judged.flatMap(({ leaf, objection }) => (objection ? { ...objection, leaf } : []))),
  }
}

function objectionTo(pair: PreviousPair, pki: NodePki, targets: readonly CaTarget[], now: Date): Objection | undefined {
  const { leaf, chain } = pair
  const reason = whyUnusable(pair, pki, now) ?? whyOutdated(pair, targetFor(targets, leaf.ca))
  if (reason) return { reason, hint: RENEW }
  // Nothing shows whether a client uses a name.
  const lost = namesOnlyIn(leaf.chain[0] ?? leaf.served, chain[0])
  return lost ? { reason: `the earlier certificate lacks ${lost}`, hint: REMOVE_NAME } : undefined
}

function whyUnusable(
  { leaf, chain, keyMatches, replacedBy }: PreviousPair,
  pki: NodePki,
  now: Date,
): string | undefined {
  const [earlier] = chain
  const [present] = leaf.chain
  // The kubelet, kubeadm or another tool has written a newer one. One that cannot be read is better replaced.
  if (present && present.fingerprint !== replacedBy) return 'replaced since the last renewal'
  if (!earlier || keyMatches === false) return 'the earlier pair is damaged'
  const latest = now.getTime() + Math.max(pki.facts.clockSkewMs, 0) + MARGIN_MS
  const cas = caCertificatesOf(pki, leaf.ca)
  if (neededEnds(chain, cas).some((end) => end.getTime() <= latest)) return 'the earlier certificate has expired'
  return issuerOf(chain, cas) ? undefined : 'the earlier certificate is from another CA'
}

/** A retired CA's leaf may still verify: by a cross-certificate, or on a node that missed the rotation. */
function whyOutdated({ leaf, chain }: PreviousPair, target: CaTarget | undefined): string | undefined {
  if (!target) return undefined
  if (isOfDroppedCa({ chain }, target)) return 'the earlier certificate is from a retired CA'
  const losesChain = leaf.name === 'apiserver' && hasServedChain(leaf.chain, target) && !hasServedChain(chain, target)
  return losesChain && target.servedChain.length > 0 ? 'the earlier certificate has no cross-certificate' : undefined
}

function namesOnlyIn(certificate: Certificate | undefined, other: Certificate | undefined): string {
  if (!certificate || !other) return ''
  return printable(listed(certificate.sans.filter((name) => !other.sans.includes(name))))
}

function refusalOf(refused: readonly (Objection & { leaf: Leaf })[]): CertletError | undefined {
  if (refused.length === 0) return undefined
  const reasons = [...groupBy(refused, ({ reason }) => reason)].map(
    ([reason, pairs]) => `${pairs.map(({ leaf }) => leaf.name).join(', ')} (${reason})`,
  )
  const hints = new Set(refused.map(({ hint }) => hint))
  return new CertletError('not-rolled-back', `cannot roll back ${reasons.join('; ')}`, [...hints].join(' '))
}
