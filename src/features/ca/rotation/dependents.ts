import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { hasOverlap, isAborting, readCaHistory } from '../../../core/folder/ca-rotation.js'
import { Journal, type JournalRun } from '../../../core/folder/journal.js'
import { isRunningHere } from '../../../core/folder/lock/owner.js'
import { isManagedByCertlet, managerOf, usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { CertificateManager } from '../../../core/managers/certificate-manager.js'
import { certificateManagerOf, neverHadCertificate } from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly, refuseIntercepted } from '../../../core/managers/direct-handshake.js'
import { knowsOfSigner } from '../../../core/managers/signer-leases.js'
import { servedIfAny, unrecordedSignerNodes } from '../../../core/managers/signer-nodes.js'
import { CaFiles, refuseForeignCa } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { Probe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import { inParallel } from '../../../core/rollout/limits.js'
import { RolloutPlan } from '../../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import { ALONE, type RolloutOptions, rollOut } from '../../../core/rollout/roll-out.js'
import type { Selection } from '../../../core/rollout/select.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { excuseFor, renewalWork } from '../../kubelet-certs/index.js'
import { isStillToRenew, renewalInstructions } from './self-renewing.js'

export type ReissueOptions = RenewOptions & RolloutOptions & Selection

export const NO_NODES: RunReport = { nodes: [], stopped: undefined, resumable: false }

export const succeeded = ({ nodes, stopped }: RunReport): boolean =>
  stopped === undefined && nodes.every(({ error, outcome }) => !error && outcome !== 'not-started')

/** Looks at every chosen node again, since any may have been rolled back, but knows which were in flight at a kill. */
class StageAgenda extends RolloutPlan {
  readonly #last: JournalRun | undefined

  constructor(context: Context, command: string, { names, role }: Selection) {
    super(context, command, { names, role, resume: false }, {})
    this.#last = new Journal(context.folder.dir).runsOf(command).at(-1)
    const { owner, pending } = this.#last ?? {}
    if (owner && pending?.size && owner.pid !== process.pid && isRunningHere(owner)) {
      throw new InputError('still-running', `pki rotate is still going, as process ${owner.pid}`, 'Let it finish.')
    }
  }

  override get began(): number | undefined {
    return this.#last && Date.parse(this.#last.at)
  }

  override interrupted(name: string): string | undefined {
    return this.#last?.pending.has(name) ? this.#last.switching.get(name) : undefined
  }
}

/** Gives every node the folder's bundle. It needs no key, and restarts nothing. */
export async function spreadBundle(context: Context, replaceCa: boolean): Promise<RunReport> {
  if (context.folder.nodes.length === 0) return NO_NODES
  const work = async (node: RemoteNode): Promise<NodeResult> => {
    const { name, role } = node.spec
    const { ca } = await node.inspect()
    if (!replaceCa) refuseForeignCa(ca, context.cas)
    const files = new CaFiles(ca, {
      cas: context.cas,
      controlPlane: role === 'control-plane',
      key: undefined,
      keepKey: true,
    })
    await files.apply(node)
    return { name, outcome: files.plan.length > 0 ? 'installed' : 'skipped', detail: 'the CA bundle' }
  }
  const passOver = (spec: NodeSpec): string => `its ${managerOf(spec)} fetches the CA bundle`
  return rollOut(context, new StageAgenda(context, 'pki rotate: bundle', { names: [] }), ALONE, {
    work,
    passOver,
    excuse: excuseFor(context),
    canary: false,
  })
}

/** Gives a leaf of the signing CA to each chosen node that has none. `lag` is why a signer would not. */
export async function reissue(context: Context, options: ReissueOptions, lag?: CertletError): Promise<RunReport> {
  if (context.folder.nodes.length === 0) return NO_NODES
  const [issuer] = context.cas.bundle
  const agenda = new StageAgenda(context, `pki rotate: leaves of ${issuer.fingerprint.slice(0, 16)}`, options)
  const onlyIfNeeded = { onUpgrade: false, leaveInstalled: !options.restart, issuer }
  const work = await renewalWork(context, agenda, options, { onlyIfNeeded }, lag)
  const passOver = (spec: NodeSpec): string =>
    `its ${managerOf(spec)} ${isStillToRenew(context, spec) ? 'is still to renew it' : 'renews it'}`
  return rollOut(context, agenda, options, { work, passOver, excuse: excuseFor(context), canary: options.restart })
}

export interface Survey {
  /** They serve, or would after a restart, a leaf that rests on the leaving CA. */
  dependent: NodeSpec[]
  unreachable: { spec: NodeSpec; error: CertletError }[]
}

/** Asks every node, and every Node that a signer may serve. It believes only handshakes and files. A steward's record can only count against a node. */
export async function survey(
  context: Context,
  leaving: Certificate,
  recorded = context.folder.nodes,
  onDependent?: (node: RemoteNode, facts: Facts) => void,
): Promise<Survey> {
  const { progress } = context
  const now = new Date()
  const staying = context.cas.bundle.filter(({ fingerprint }) => fingerprint !== leaving.fingerprint)
  const restsOnIt = (chain: readonly Certificate[] = []): boolean =>
    chain[0]?.isSignedBy(leaving) === true ||
    (trustProblem(chain, [leaving], now) === undefined && trustProblem(chain, staying, now) !== undefined)
  const believed = (chain: readonly Certificate[]): readonly Certificate[] => {
    if (context.connections.probe.hasProxy) refuseIntercepted(context, chain)
    return chain
  }
  const depends = async (node: RemoteNode): Promise<boolean> => {
    const facts = await node.inspect()
    const served = facts.listener ? await new Probe(node, facts).look() : undefined
    const isDependent = restsOnIt(facts.installed.chain) || restsOnIt(served?.chain)
    if (isDependent) onDependent?.(node, facts)
    return isDependent
  }
  const dependsFromOutside = async (spec: NodeSpec, steward: CertificateManager): Promise<boolean> => {
    const memory = context.folder.state.get(spec.name)
    if (neverHadCertificate(spec, memory)) return false
    return steward.issuers(memory).includes(leaving.fingerprint) || restsOnIt(await fetchChainDirectly(context, spec))
  }
  const ask = async (spec: NodeSpec): Promise<boolean> => {
    const steward = certificateManagerOf(spec)
    if (!steward) return context.connections.use(spec, depends)
    return usesSigner(spec) ? restsOnIt(believed(await servedIfAny(context, spec))) : dependsFromOutside(spec, steward)
  }
  context.folder.state.refresh()
  const specs = [...recorded, ...(await unrecordedSignerNodes(context, { evenInDoubt: true }))]
  progress.begin(specs.length)
  const found = await inParallel(specs, CONCURRENCY, async (spec) => {
    const answer = await ask(spec).catch(asCertletError)
    progress.finish(spec.name)
    return { spec, answer }
  })
  return {
    dependent: found.filter(({ answer }) => answer === true).map(({ spec }) => spec),
    unreachable: found.flatMap(({ spec, answer }) => (answer instanceof CertletError ? { spec, error: answer } : [])),
  }
}

export const namesOf = (specs: readonly NodeSpec[]): string[] => specs.map(({ name }) => name)

/** `remedy` is the command that reissues. `force` passes over Nodes that the folder lacks and that cannot be seen. */
export async function refuseWhileNeeded(
  context: Context,
  leaving: Certificate,
  remedy: string,
  force = false,
): Promise<void> {
  const { dependent, unreachable: unseen } = await survey(context, leaving)
  const unreachable = unseen.filter(({ spec }) => !force || context.folder.find(spec.name))
  if (dependent.length > 0) {
    const cause = `${leaving.subject} is still needed by ${listed(namesOf(dependent), 20)}`
    const { rotation } = readCaHistory(context.folder.dir)
    const overlap = !rotation || hasOverlap(rotation) || isAborting(rotation)
    const reissuing = dependent.some(isManagedByCertlet)
      ? [`Give them new certificates, with a restart: ${remedy}`]
      : []
    throw new CertletError(
      'ca-still-needed',
      cause,
      [...renewalInstructions(context, dependent, context.cas.bundle[0], overlap), ...reissuing].join(' '),
    )
  }
  if (!force && !context.cluster.api && knowsOfSigner(context)) {
    const cause = `a signer may have served Nodes that the folder lacks from ${leaving.subject}, and Kubernetes cannot be asked`
    const hint = 'Give a kubeconfig that works with --kubeconfig. --force passes over such Nodes.'
    throw new CertletError('no-kubeconfig', cause, hint)
  }
  const [first] = unreachable
  if (!first) return
  const names = unreachable.map(({ spec }) => spec.name)
  throw new CertletError(
    'nodes-unreachable',
    `${leaving.subject} may still be needed by ${listed(names, 20)} (${first.spec.name}: ${first.error.message})`,
    first.error.code.startsWith('proxy-')
      ? first.error.hint
      : `Bring them back${unreachable.every(({ spec }) => isManagedByCertlet(spec)) ? '' : " and open their kubelets' port to this machine (behind a proxy: --kubelet-proxy)"}, or forget those that are gone for good with certlet node remove.${unreachable.every(({ spec }) => context.folder.find(spec.name)) ? '' : ' --force passes over Nodes that the folder lacks.'}`,
  )
}
