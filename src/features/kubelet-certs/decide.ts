import type { Context } from '../../core/context/context.js'
import { refuseForeignCa } from '../../core/node/ca-files.js'
import type { Facts } from '../../core/node/facts.js'
import { checkClock, refuseUnmanageable, refuseUnrestartable } from '../../core/node/guards.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { type RenewOptions, whyNoRestart } from '../../core/node/restart-options.js'
import { LOOPBACK_NAMES, type NameChoice, refuseWithheld } from '../../core/node/san-policy.js'
import { CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { backdating } from '../../lib/x509/issue.js'
import { refuseResendingKey } from './ca-sync.js'
import { newerCertificate } from './newer-certificate.js'

export interface Decision {
  choice: NameChoice
  restart: boolean
  /** Why not, where the kubelet is not restarted. */
  detail: string | undefined
  warnings: string[]
}

/** Refuses a node that certlet should not give a certificate to. */
export function guard(context: Context, node: RemoteNode, facts: Facts, { replaceCa, force }: RenewOptions): void {
  refuseUnmanageable(facts, node.settings)
  refuseSameMachine(context, node, facts)
  if (!replaceCa) refuseForeignCa(facts.ca, context.cas)
  if (!force) refuseResendingKey(context, node, facts.ca)
}

/** The guards, the names, and whether to restart. It writes nothing. */
export function decide(context: Context, node: RemoteNode, facts: Facts, options: RenewOptions): Decision {
  guard(context, node, facts, options)
  if (options.restart) refuseUnrestartable(facts)
  const expected = context.sans.expected(node, facts)
  const behind = !options.force && newerCertificate(context, node.spec, facts.installed.chain[0], expected)
  if (behind) throw behind
  const { choice } = expected
  refuseWithheld(choice)
  const warnings = [
    checkClock(facts, node.spec.role, backdating(context.folder.settings.certificateLifetimeMs)),
    otherNodeName(facts, choice),
    context.sans.owners.of(node.spec.name).length === 0 ? forgottenNames(context, facts, choice) : undefined,
  ].filter((warning) => warning !== undefined)
  const detail = whyNoRestart(facts, options)
  return { choice, restart: detail === undefined, detail, warnings }
}

function otherNodeName({ kubelet: { nodeName } }: Facts, { names }: NameChoice): string | undefined {
  if (!nodeName || names.includes(nodeName)) return undefined
  return `its kubelet's node name is ${nodeName}, which is not in the certificate; see --extra-sans`
}

/** Warns of lost names on a node that was removed and recorded again, or whose certificate another tool issued. */
function forgottenNames({ cas }: Context, { installed }: Facts, { names }: NameChoice): string | undefined {
  const [leaf] = installed.chain
  if (!leaf || !cas.bundle.some((ca) => leaf.isSignedBy(ca))) return undefined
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
