// Which of a node's earlier pairs may go back.
import { groupBy } from '../../../lib/collections.js'
import { MINUTE } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { listed, printable } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import type { PreviousPair } from '../files/previous.js'
import { issuerOf } from '../inventory/life.js'
import { caCertificatesOf } from '../lookup.js'
import type { NodePki, Replacement } from '../model.js'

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

/** A leaf that is on its earlier pair already is left out, so a second rollback changes nothing. */
export function chooseRollback(pki: NodePki, pairs: readonly PreviousPair[], now: Date): RollbackChoice {
  const judged = pairs
    .filter(({ leaf, chain }) => !chain[0] || chain[0].fingerprint !== leaf.chain[0]?.fingerprint)
    .map((pair) => ({ ...pair, objection: objectionTo(pair, pki, now) }))
  const replacements = judged.flatMap(({ leaf, chain: [first, ...rest], keyPath, objection }): Replacement[] =>
    first && !objection ? [{ leaf, chain: [first, ...rest], keyPath }] : [],
  )
  const warnings = replacements.flatMap(({ leaf, chain }) => {
    const regained = namesOnlyIn(chain[0], leaf.chain[0])
    return regained ? [`${leaf.name} goes back to a certificate that is valid for ${regained} too`] : []
  })
  return { replacements, warnings, refusal: refusalOf(judged.filter(({ objection }) => objection)) }
}

function objectionTo({ leaf, chain, keyMatches, replacedBy }: PreviousPair, pki: NodePki, now: Date): string {
  const [earlier] = chain
  const [present] = leaf.chain
  // The kubelet, kubeadm or another tool has written a newer one. One that cannot be read is better replaced.
  if (present && present.fingerprint !== replacedBy) return 'replaced since the last renewal'
  if (!earlier || keyMatches === false) return 'the earlier pair is damaged'
  const latest = now.getTime() + Math.max(pki.facts.clockSkewMs, 0) + MARGIN_MS
  if (chain.some(({ notAfter }) => notAfter.getTime() <= latest)) return 'the earlier certificate has expired'
  if (!issuerOf(chain, caCertificatesOf(pki, leaf.ca))) return 'the earlier certificate is from another CA'
  // Nothing shows whether a client uses a name.
  const lost = namesOnlyIn(present ?? leaf.served, earlier)
  return lost && `the earlier certificate lacks ${lost}`
}

function namesOnlyIn(certificate: Certificate | undefined, other: Certificate | undefined): string {
  if (!certificate || !other) return ''
  return printable(listed(certificate.sans.filter((name) => !other.sans.includes(name))))
}

function refusalOf(refused: readonly (PreviousPair & { objection: string })[]): CertletError | undefined {
  if (refused.length === 0) return undefined
  const reasons = [...groupBy(refused, ({ objection }) => objection)].map(
    ([objection, pairs]) => `${pairs.map(({ leaf }) => leaf.name).join(', ')} (${objection})`,
  )
  const losesName = refused.some(({ objection }) => objection.includes(' lacks '))
  return new CertletError('not-rolled-back', `cannot roll back ${reasons.join('; ')}`, losesName ? REMOVE_NAME : RENEW)
}
