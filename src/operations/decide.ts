import { CertletError } from '../errors.js'
import { refuseForeignCa } from '../node/ca-files.js'
import type { Facts } from '../node/facts.js'
import { checkClock, halfDoneUpgrade, refuseUnmanageable, refuseUnrestartable } from '../node/guards.js'
import { mustRun } from '../node/last-restart.js'
import type { RemoteNode } from '../node/remote-node.js'
import { LOOPBACK_NAMES, type NameChoice, refuseWithheld } from '../node/san-policy.js'
import { listed } from '../text.js'
import { backdating } from '../x509/issue.js'
import { refuseResendingKey } from './ca-sync.js'
import { newerCertificate } from './newer-certificate.js'
import type { Run } from './run.js'

export interface RestartOptions {
  restart: boolean
  /** Restart even in a half-done upgrade, and overrule what another checkout issued. */
  force: boolean
}

export interface RenewOptions extends RestartOptions {
  caKeyFile: string | undefined
  replaceCa: boolean
}

export interface Decision {
  choice: NameChoice
  restart: boolean
  /** Why not, where the kubelet is not restarted. */
  detail: string | undefined
  warnings: string[]
}

/** Refuses a node that certlet should not give a certificate to. */
export function guard(run: Run, node: RemoteNode, facts: Facts, { replaceCa, force }: RenewOptions): void {
  refuseUnmanageable(facts, node.settings)
  refuseSameMachine(run, node, facts)
  if (!replaceCa) refuseForeignCa(facts.ca, run.cas)
  if (!force) refuseResendingKey(run, node, facts.ca)
}

/** The guards, the names, and whether to restart. It writes nothing. */
export function decide(run: Run, node: RemoteNode, facts: Facts, options: RenewOptions): Decision {
  guard(run, node, facts, options)
  if (options.restart) refuseUnrestartable(facts)
  const expected = run.expected(node, facts)
  const behind = !options.force && newerCertificate(run, node.spec, facts.installed.chain[0], expected)
  if (behind) throw behind
  const { choice } = expected
  refuseWithheld(choice)
  const warnings = [
    checkClock(facts, node.spec.role, backdating(run.folder.settings.certificateLifetimeMs)),
    otherNodeName(facts, choice),
    run.holders.of(node.spec.name).length === 0 ? forgottenNames(run, facts, choice) : undefined,
  ].filter((warning) => warning !== undefined)
  const detail = whyNoRestart(facts, options)
  return { choice, restart: detail === undefined, detail, warnings }
}

/** What holds back a restart that the operator did want. */
export function restartObstacle(facts: Facts, { restart, force }: RestartOptions): string | undefined {
  return restart && !force ? halfDoneUpgrade(facts) : undefined
}

export function whyNoRestart(facts: Facts, options: RestartOptions): string | undefined {
  if (!mustRun(facts)) return 'the kubelet is not running, and will serve it when it starts'
  if (!options.restart) return 'the kubelet will serve it after its next restart'
  const obstacle = restartObstacle(facts, options)
  return obstacle && `not restarted: ${obstacle}. --force restarts it`
}

function otherNodeName({ kubelet: { nodeName } }: Facts, { names }: NameChoice): string | undefined {
  if (!nodeName || names.includes(nodeName)) return undefined
  return `its kubelet goes by the name ${nodeName}, which is not in the certificate; see --extra-sans`
}

/** Of a node that was removed and recorded anew, or that another tool gave a certificate from this CA. */
function forgottenNames({ cas }: Run, { installed }: Facts, { names }: NameChoice): string | undefined {
  const [leaf] = installed.chain
  if (!leaf || !cas.bundle.some((ca) => leaf.isSignedBy(ca))) return undefined
  const dropped = leaf.sans.filter((name) => !names.includes(name))
  return dropped.length > 0 ? `its earlier certificate also had ${listed(dropped)}; see --extra-sans` : undefined
}

/** One machine under a second address. A host key alone would not show it: clones of an image share one. */
function refuseSameMachine(run: Run, { spec, transport }: RemoteNode, { installed, addresses }: Facts): void {
  const [owner = '', ...names] = installed.chain[0]?.sans ?? []
  const other = run.folder.find(owner)
  if (!other || other.name === spec.name || run.folder.memory.get(other.name).pin !== transport.identity) return
  if (!addresses.some(({ address }) => names.includes(address) && !LOOPBACK_NAMES.includes(address))) return
  throw new CertletError(
    'shared-target',
    `${spec.target} is the machine that is recorded as ${other.name}`,
    `Check the target. To rename a node, remove it first: certlet node remove ${other.name}`,
  )
}
