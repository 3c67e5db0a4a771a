import { hasOverlap, isAborting, readCaHistory } from '../../cluster/ca-rotation.js'
import { Journal, type JournalRun } from '../../cluster/journal.js'
import { isRunningHere } from '../../cluster/lock-owner.js'
import { asksSigner, isRotatedHere, managerOf } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import { asCertletError, CertletError, InputError } from '../../errors.js'
import { CaFiles, refuseForeignCa } from '../../node/ca-files.js'
import type { Facts } from '../../node/facts.js'
import { Probe } from '../../node/probe.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { inParallel } from '../../rollout/limits.js'
import { listed } from '../../text.js'
import type { Certificate } from '../../x509/certificate.js'
import { trustProblem } from '../../x509/verify.js'
import { Agenda } from '../agenda.js'
import type { RenewOptions } from '../decide.js'
import { excuseFor } from '../managed/ask-anew.js'
import { lookFromOutside, refuseIntercepted } from '../managed/look.js'
import { howTheyRenew, isStillToRenew } from '../managed/rotation.js'
import { knowsOfSigner, servedIfAny, strangers } from '../managed/signed.js'
import { isUntouched, type Steward, stewardOf } from '../managed/steward.js'
import { renewalWork } from '../renewal-work.js'
import type { NodeResult, RunReport } from '../result.js'
import { ALONE, type RolloutOptions, rollOut } from '../roll-out.js'
import { LANES, type Run } from '../run.js'
import type { Selection } from '../select.js'

export type ReissueOptions = RenewOptions & RolloutOptions & Selection

export const NO_NODES: RunReport = { nodes: [], stopped: undefined, resumable: false }

export const succeeded = ({ nodes, stopped }: RunReport): boolean =>
  stopped === undefined && nodes.every(({ error, outcome }) => !error && outcome !== 'not-started')

/** Looks at every chosen node again, since any may have been rolled back, but knows which were in flight at a kill. */
class StageAgenda extends Agenda {
  readonly #last: JournalRun | undefined

  constructor(run: Run, command: string, { names, role }: Selection) {
    super(run, command, { names, role, resume: false }, {})
    this.#last = new Journal(run.folder.dir).runsOf(command).at(-1)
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
export async function spreadBundle(run: Run, replaceCa: boolean): Promise<RunReport> {
  if (run.folder.nodes.length === 0) return NO_NODES
  const work = async (node: RemoteNode): Promise<NodeResult> => {
    const { name, role } = node.spec
    const { ca } = await node.inspect()
    if (!replaceCa) refuseForeignCa(ca, run.cas)
    const files = new CaFiles(ca, {
      cas: run.cas,
      controlPlane: role === 'control-plane',
      key: undefined,
      keepKey: true,
    })
    await files.apply(node)
    return { name, outcome: files.plan.length > 0 ? 'installed' : 'skipped', detail: 'the CA bundle' }
  }
  const passOver = (spec: NodeSpec): string => `its ${managerOf(spec)} fetches the CA bundle`
  return rollOut(run, new StageAgenda(run, 'pki rotate: bundle', { names: [] }), ALONE, {
    work,
    passOver,
    excuse: excuseFor(run),
    canary: false,
  })
}

/** Gives a leaf of the signing CA to each chosen node that has none. `lag` is why a signer would not. */
export async function reissue(run: Run, options: ReissueOptions, lag?: CertletError): Promise<RunReport> {
  if (run.folder.nodes.length === 0) return NO_NODES
  const [issuer] = run.cas.bundle
  const agenda = new StageAgenda(run, `pki rotate: leaves of ${issuer.fingerprint.slice(0, 16)}`, options)
  const onlyIfNeeded = { onUpgrade: false, leaveInstalled: !options.restart, issuer }
  const work = await renewalWork(run, agenda, options, { onlyIfNeeded }, lag)
  const passOver = (spec: NodeSpec): string =>
    `its ${managerOf(spec)} ${isStillToRenew(run, spec) ? 'is still to renew it' : 'renews it'}`
  return rollOut(run, agenda, options, { work, passOver, excuse: excuseFor(run), canary: options.restart })
}

export interface Survey {
  /** They serve, or would after a restart, a leaf that rests on the leaving CA. */
  dependent: NodeSpec[]
  unreachable: { spec: NodeSpec; error: CertletError }[]
}

/** Asks every node, and every Node that a signer may serve. It believes only handshakes and files. A steward's record can only count against a node. */
export async function survey(
  run: Run,
  leaving: Certificate,
  recorded = run.folder.nodes,
  onDependent?: (node: RemoteNode, facts: Facts) => void,
): Promise<Survey> {
  const { progress } = run.options
  const now = new Date()
  const staying = run.cas.bundle.filter(({ fingerprint }) => fingerprint !== leaving.fingerprint)
  const restsOnIt = (chain: readonly Certificate[] = []): boolean =>
    chain[0]?.isSignedBy(leaving) === true ||
    (trustProblem(chain, [leaving], now) === undefined && trustProblem(chain, staying, now) !== undefined)
  const believed = (chain: readonly Certificate[]): readonly Certificate[] => {
    if (run.outside.hasProxy) refuseIntercepted(run, chain)
    return chain
  }
  const depends = async (node: RemoteNode): Promise<boolean> => {
    const facts = await node.inspect()
    const served = facts.listener ? await new Probe(node, facts).look() : undefined
    const isDependent = restsOnIt(facts.installed.chain) || restsOnIt(served?.chain)
    if (isDependent) onDependent?.(node, facts)
    return isDependent
  }
  const dependsFromOutside = async (spec: NodeSpec, steward: Steward): Promise<boolean> => {
    const memory = run.folder.memory.get(spec.name)
    if (isUntouched(spec, memory)) return false
    return steward.issuers(memory).includes(leaving.fingerprint) || restsOnIt(await lookFromOutside(run, spec))
  }
  const ask = async (spec: NodeSpec): Promise<boolean> => {
    const steward = stewardOf(spec)
    if (!steward) return run.visit(spec, depends)
    return asksSigner(spec) ? restsOnIt(believed(await servedIfAny(run, spec))) : dependsFromOutside(spec, steward)
  }
  run.folder.memory.refresh()
  const specs = [...recorded, ...(await strangers(run, { evenInDoubt: true }))]
  progress.begin(specs.length)
  const found = await inParallel(specs, LANES, async (spec) => {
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
export async function refuseWhileNeeded(run: Run, leaving: Certificate, remedy: string, force = false): Promise<void> {
  const { dependent, unreachable: unseen } = await survey(run, leaving)
  const unreachable = unseen.filter(({ spec }) => !force || run.folder.find(spec.name))
  if (dependent.length > 0) {
    const cause = `${leaving.subject} is still needed by ${listed(namesOf(dependent), 20)}`
    const { rotation } = readCaHistory(run.folder.dir)
    const overlap = !rotation || hasOverlap(rotation) || isAborting(rotation)
    const reissuing = dependent.some(isRotatedHere) ? [`Give them new certificates, with a restart: ${remedy}`] : []
    throw new CertletError(
      'ca-still-needed',
      cause,
      [...howTheyRenew(run, dependent, run.cas.bundle[0], overlap), ...reissuing].join(' '),
    )
  }
  if (!force && !run.cluster && knowsOfSigner(run)) {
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
      : `Bring them back${unreachable.every(({ spec }) => isRotatedHere(spec)) ? '' : " and open their kubelets' port to this machine (behind a proxy: --kubelet-proxy)"}, or forget those that are gone for good with certlet node remove.${unreachable.every(({ spec }) => run.folder.find(spec.name)) ? '' : ' --force passes over Nodes that the folder lacks.'}`,
  )
}
