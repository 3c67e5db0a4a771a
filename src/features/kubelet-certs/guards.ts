// The checks before a certificate is issued.
import type { Context } from '../../core/context/context.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { folderBehind } from '../../core/folder/folder-behind.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { settingsDrift, surplusNames } from '../../core/node/drift.js'
import type { Facts } from '../../core/node/facts.js'
import { checkClock, refuseUnmanageable, refuseUnrestartable } from '../../core/node/guards.js'
import type { Expected } from '../../core/node/health.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { LOOPBACK_NAMES, type NameChoice, refuseWithheld } from '../../core/node/san-policy.js'
import { CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { type Certificate, isSignedByAny } from '../../lib/x509/certificate.js'
import { backdating } from '../../lib/x509/issue.js'
import { NODES_GROUP } from '../../lib/x509/subject.js'
import { type Renewal, refuseOtherCaFiles } from './renewal.js'

/** Refuses a node that certlet should not give a certificate to. */
export function refuseUnfitNode(renewal: Renewal, facts: Facts): void {
  refuseUnmanageable(facts, renewal.node.settings)
  refuseSameMachine(renewal.context, renewal.node, facts)
  refuseOtherCaFiles(renewal, facts)
}

/** Chooses the new certificate's names, and runs every guard. It writes nothing. */
export async function approveNames(renewal: Renewal, facts: Facts, changesMode: boolean): Promise<NameChoice> {
  const { context, node, task, options, signer, clientGuard } = renewal
  refuseUnfitNode(renewal, facts)
  if (options.restart) refuseUnrestartable(facts)
  const expected = context.sans.expected(node, facts)
  const outdated = !options.force && outdatedCheckoutError(context, node.spec, facts.installed.chain[0], expected)
  if (outdated) throw outdated
  const { choice } = expected
  refuseWithheld(choice)
  const warnings = [
    checkClock(facts, node.spec.role, backdating(context.folder.settings.certificateLifetimeMs)),
    otherNodeName(facts, choice),
    context.sans.owners.of(node.spec.name).length === 0 ? forgottenNames(context, facts, choice) : undefined,
    ...(await clientGuard.checkNewIssuer(node, facts, { ...options, issuer: signer?.certificate, changesMode })),
  ]
  task.warnings.push(...warnings.filter((warning) => warning !== undefined))
  return choice
}

function otherNodeName({ kubelet: { nodeName } }: Facts, { names }: NameChoice): string | undefined {
  if (!nodeName || names.includes(nodeName)) return undefined
  return `its kubelet's node name is ${nodeName}, which is not in the certificate; see --extra-sans`
}

/** Warns of lost names on a node that was removed and recorded again, or whose certificate another tool issued. */
function forgottenNames({ cas }: Context, { installed }: Facts, { names }: NameChoice): string | undefined {
  const [leaf] = installed.chain
  if (!leaf || !isSignedByAny([leaf], cas.bundle)) return undefined
  const dropped = leaf.sans.filter((name) => !names.includes(name))
  return dropped.length > 0 ? `its earlier certificate also had ${listed(dropped)}; see --extra-sans` : undefined
}

/** Detects one machine recorded under two addresses. The host key is not enough: clones of an image share one. */
function refuseSameMachine(context: Context, { spec, transport }: RemoteNode, { installed, addresses }: Facts): void {
  const [owner = '', ...names] = installed.chain[0]?.sans ?? []
  const other = context.folder.find(owner)
  if (!other || other.name === spec.name || context.folder.state.get(other.name).pin !== transport.identity) return
  if (!addresses.some(({ address }) => names.includes(address) && !LOOPBACK_NAMES.includes(address))) return
  throw new CertletError(
    'shared-target',
    `${spec.target} is the machine that is recorded as ${other.name}`,
    `Check the target. To rename a node, remove it first: certlet node remove ${other.name}`,
  )
}

/** Set if another checkout issued `leaf`, and a new certificate from this one would undo what it did. */
export function outdatedCheckoutError(
  context: Context,
  spec: NodeSpec,
  leaf: Certificate | undefined,
  expected: Expected,
): CertletError | undefined {
  const difference = leaf && unexplainedDifference(context.folder, spec, leaf, expected)
  if (!leaf || difference === undefined || !isFromAnotherCheckout(context, leaf)) return undefined
  return folderBehind(
    `another checkout issued its certificate, which ${difference}`,
    'If certlet.yaml is right as it is, issue with --force.',
  )
}

/** A difference that this checkout did not cause. A name that it has recorded is one that it removed on purpose. */
function unexplainedDifference({ state }: ClusterFolder, spec: NodeSpec, leaf: Certificate, expected: Expected) {
  const { choice, profile } = expected
  const { sans: lastSeen = [] } = state.get(spec.name)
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
  const isOurs = isByCertlet && isSignedByAny([leaf], context.cas.bundle)
  return isOurs && !context.folder.ledger.hadSerial(leaf.serial)
}
