// A checkout that has missed a colleague's change must not issue a certificate that takes it back.
import type { NodeSpec } from '../cluster/model.js'
import { CertletError } from '../errors.js'
import { settingsDrift, surplusNames } from '../node/drift.js'
import type { Expected } from '../node/health.js'
import { LOOPBACK_NAMES } from '../node/san-policy.js'
import { listed } from '../text.js'
import type { Certificate } from '../x509/certificate.js'
import { NODES_GROUP } from '../x509/subject.js'
import type { Run } from './run.js'

const serials = new WeakMap<Run, Set<string>>()

/** Set if another checkout issued `leaf`, and a new certificate from this one would undo what it did. */
export function newerCertificate(
  run: Run,
  spec: NodeSpec,
  leaf: Certificate | undefined,
  expected: Expected,
): CertletError | undefined {
  const difference = leaf && unexplained(run, spec, leaf, expected)
  if (!leaf || difference === undefined || !isFromAnotherCheckout(run, leaf)) return undefined
  return new CertletError(
    'folder-behind',
    `another checkout issued its certificate, which ${difference}`,
    'Bring this checkout up to date (git pull). If certlet.yaml is right as it is, issue with --force.',
  )
}

/** A name that the folder last saw on the node and no longer wants was withdrawn here. */
function unexplained(run: Run, spec: NodeSpec, leaf: Certificate, { choice, profile }: Expected): string | undefined {
  const { sans: lastSeen = [] } = run.folder.memory.get(spec.name)
  const added = surplusNames(leaf, choice).filter((name) => !lastSeen.includes(name))
  if (added.length > 0) return `also holds ${listed(added, 5)}`
  const withdrawn = spec.extraSans.filter((name) => lastSeen.includes(name) && !leaf.sans.includes(name))
  if (withdrawn.length > 0) return `no longer holds ${listed(withdrawn, 5)}`
  return profile && settingsDrift(leaf, profile)
}

function isFromAnotherCheckout(run: Run, leaf: Certificate): boolean {
  // Another tool may have used the same CA, and a signer in a pod keeps no ledger.
  const isByCertlet =
    leaf.subject.includes(`O=${NODES_GROUP}`) && LOOPBACK_NAMES.every((name) => leaf.sans.includes(name))
  if (!isByCertlet || !run.cas.bundle.some((ca) => leaf.isSignedBy(ca))) return false
  const issuedHere = serials.get(run) ?? new Set(Array.from(run.folder.ledger.entries(), ({ serial }) => serial))
  serials.set(run, issuedHere)
  return !issuedHere.has(leaf.serial)
}
