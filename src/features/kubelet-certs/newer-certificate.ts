// An outdated checkout must not issue a certificate that undoes a colleague's change.

import type { Context } from '../../core/context/context.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { settingsDrift, surplusNames } from '../../core/node/drift.js'
import type { Expected } from '../../core/node/health.js'
import { LOOPBACK_NAMES } from '../../core/node/san-policy.js'
import type { CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { NODES_GROUP } from '../../lib/x509/subject.js'

/** Set if another checkout issued `leaf`, and a new certificate from this one would undo what it did. */
export function newerCertificate(
  context: Context,
  spec: NodeSpec,
  leaf: Certificate | undefined,
  expected: Expected,
): CertletError | undefined {
  const difference = leaf && unexplained(context, spec, leaf, expected)
  if (!leaf || difference === undefined || !isFromAnotherCheckout(context, leaf)) return undefined
  return folderBehind(
    `another checkout issued its certificate, which ${difference}`,
    'If certlet.yaml is right as it is, issue with --force.',
  )
}

/** How the certificate differs in ways that this checkout did not cause. A name that it recorded, it removed itself. */
function unexplained(
  context: Context,
  spec: NodeSpec,
  leaf: Certificate,
  { choice, profile }: Expected,
): string | undefined {
  const { sans: lastSeen = [] } = context.folder.state.get(spec.name)
  const added = surplusNames(leaf, choice).filter((name) => !lastSeen.includes(name))
  if (added.length > 0) return `also holds ${listed(added, 5)}`
  const withdrawn = spec.extraSans.filter((name) => lastSeen.includes(name) && !leaf.sans.includes(name))
  if (withdrawn.length > 0) return `no longer holds ${listed(withdrawn, 5)}`
  return profile && settingsDrift(leaf, profile)
}

function isFromAnotherCheckout(context: Context, leaf: Certificate): boolean {
  // Another tool may have used the same CA, and a signer in a pod keeps no ledger.
  const isByCertlet =
    leaf.subject.includes(`O=${NODES_GROUP}`) && LOOPBACK_NAMES.every((name) => leaf.sans.includes(name))
  const isOurs = isByCertlet && context.cas.bundle.some((ca) => leaf.isSignedBy(ca))
  return isOurs && !context.folder.ledger.hadSerial(leaf.serial)
}
