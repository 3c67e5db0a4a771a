import { hasOverlap } from '../../../core/ca-rotation/stages.js'
import type { Context } from '../../../core/context/context.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { Journal, type JournalRun } from '../../../core/folder/journal.js'
import { isRunningHere } from '../../../core/folder/lock/owner.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { CaFiles, refuseForeignCa } from '../../../core/node/ca-files.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { RenewOptions } from '../../../core/node/restart-options.js'
import { RolloutPlan } from '../../../core/rollout/plan.js'
import type { NodeResult, RunReport } from '../../../core/rollout/result.js'
import { type RolloutOptions, rollOut, SINGLE_NODE } from '../../../core/rollout/roll-out.js'
import type { Selection } from '../../../core/rollout/select.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { renewalWork, renewNode } from '../../kubelet-certs/index.js'
import { refreshCaSecret } from '../../signer/index.js'
import { applyTrust, refuseOlderCheckout, refuseRemovedTrust } from '../../trust/index.js'
import { managesClients, outdatedClients, requireClusterApi, signerLag } from './clients.js'
import { isStillToRenew } from './dependents.js'
import { plannedSteps, rotationStatus } from './describe.js'
import { CaRotationStore } from './store.js'

export type ReissueOptions = RenewOptions & RolloutOptions & Selection

const NO_NODES: RunReport = { nodes: [], stopped: undefined, resumable: false }

/** Checks every selected node again, as any may have been rolled back. From the last run it takes the interrupted nodes. */
class StagePlan extends RolloutPlan {
  readonly #last: JournalRun | undefined

  constructor(context: Context, command: string, { names, role }: Selection) {
    super(context, command, { names, role, resume: false }, {})
    this.#last = new Journal(context.folder.dir).runsOf(command).at(-1)
    const { owner, pending } = this.#last ?? {}
    if (owner && pending?.size && owner.pid !== process.pid && isRunningHere(owner))
      throw new InputError('still-running', `pki rotate is still running, as process ${owner.pid}`, 'Let it finish.')
  }

  override get startedAt(): number | undefined {
    return this.#last && Date.parse(this.#last.at)
  }

  override interrupted(name: string): string | undefined {
    return this.#last?.pending.has(name) ? this.#last.switching.get(name) : undefined
  }
}

/** A signer's node needs no login, unless it is known as a control plane that may hold the CA key. */
function whyLoginIsOptional(folder: ClusterFolder, spec: NodeSpec, error: CertletError): string | undefined {
  const { pin, holdsCaKey } = folder.state.get(spec.name)
  if (!usesSigner(spec) || holdsCaKey || (spec.role === 'control-plane' && pin !== undefined)) return undefined
  return `its signer renews it, and its login does not work: ${error.message}`
}

export type RotationReport = ReturnType<RotationRun['report']> & { plan?: string[] }

const succeeded = ({ nodes, stopped }: RunReport): boolean =>
  stopped === undefined && nodes.every(({ error, outcome }) => !error && outcome !== 'not-started')

/** The rollouts of one `pki rotate`, `--finish` or `--abort`. It collects their results for the report. */
export class RotationRun {
  readonly store: CaRotationStore
  readonly notices: string[] = []
  /** Those that were restarted. `awayMs` is null if the downtime could not be measured. */
  readonly #apiServers: { name: string; awayMs: number | null }[] = []
  /** The rollout of certificates if there was one, or else that of the bundle. */
  #rollout = NO_NODES
  #reissued = false
  /** Whether a client or the signer has yet to follow. */
  #outdated = false

  constructor(
    readonly context: Context,
    private readonly options: ReissueOptions,
  ) {
    this.store = new CaRotationStore(context)
  }

  get interrupted(): boolean {
    return this.context.interrupt.aborted
  }

  get stopped(): boolean {
    return this.interrupted || this.#rollout.stopped !== undefined
  }

  /**
   * Completes an interrupted change of stage, and refuses an outdated checkout. A node would refuse one by itself,
   * but the folder, the clients and the signer's Secret change before any node does.
   */
  async prepare(): Promise<void> {
    await this.store.repairFiles()
    if (this.options.replaceCa) return
    const reports = await refuseOlderCheckout(this.context, refuseForeignCa)
    if (managesClients(this.context.folder)) refuseRemovedTrust(reports)
  }

  /** Distributes a bundle that has gained a CA. That cannot break a client, so an unreachable node does not stop it. */
  async widenTrust(): Promise<void> {
    await this.#distributeBundle()
    if (!this.stopped) await this.updateClients({ force: true })
  }

  /** Distributes a bundle that has lost a CA, and returns whether all have it. Clients go first, as they can refuse. */
  async narrowTrust(rotation: Rotation): Promise<boolean> {
    await this.updateClients({ force: this.options.force || !hasOverlap(rotation) })
    const distributed = await this.#distributeBundle()
    // From now on the signer must leave out the cross-certificate.
    this.notices.push(...(await refreshCaSecret(this.context, this.options.caKeyFile)))
    const outdated = await outdatedClients(this.context)
    this.notices.push(...outdated)
    this.#outdated ||= outdated.length > 0
    return distributed && outdated.length === 0
  }

  /** Restarts only clients that lack the bundle. `force` only reports failing Nodes and unreachable control planes. */
  async updateClients({ force }: { force: boolean }): Promise<void> {
    if (!managesClients(this.context.folder)) return
    requireClusterApi(this.context, CertletError)
    const { apiServers, notices } = await applyTrust(this.context, { force, settleMs: this.options.settleMs })
    const restarted = apiServers.filter(({ outcome }) => outcome === 'changed')
    this.#apiServers.push(...restarted.map(({ name, awayMs = null }) => ({ name, awayMs })))
    this.notices.push(...notices)
  }

  /** Returns whether the signer, and every node that certlet renews, now uses the signing CA. */
  async reissue(caKeyFile: string | undefined): Promise<boolean> {
    this.notices.push(...(await refreshCaSecret(this.context, caKeyFile)))
    const lag = await signerLag(this.context, this.context.timeoutMs)
    if (lag) this.notices.push(`${lag.message}. ${lag.hint}`)
    this.#outdated ||= lag !== undefined
    this.#rollout = await this.#renewNodes(caKeyFile, lag)
    this.#reissued = true
    return !lag && succeeded(this.#rollout) && this.#rollout.nodes.length === this.context.folder.nodes.length
  }

  report() {
    const { rotation, ended } = this.store.history
    const unfinished = this.interrupted && rotation !== undefined
    return {
      status: rotation && rotationStatus(rotation),
      ended,
      ca: this.context.cas.bundle[0],
      // The command resumes without --resume.
      rollout: { ...this.#rollout, resumable: false },
      apiServers: this.#apiServers,
      notices: this.notices,
      failed: !succeeded(this.#rollout) || this.#outdated || unfinished,
    }
  }

  /** The report of a dry run that would continue from this stage. */
  plan(rotation: Rotation, ...firstSteps: string[]): RotationReport {
    return { ...this.report(), plan: [...firstSteps, ...plannedSteps(rotation, managesClients(this.context.folder))] }
  }

  /** Issues from the signing CA to each selected node that is not on it. */
  async #renewNodes(caKeyFile: string | undefined, signerLag: CertletError | undefined): Promise<RunReport> {
    const { context, options } = this
    if (context.folder.nodes.length === 0) return NO_NODES
    const [issuer] = context.cas.bundle
    const plan = new StagePlan(context, `pki rotate: leaves of ${issuer.fingerprint.slice(0, 16)}`, options)
    const onlyIfNeeded = { onUpgrade: false, leaveInstalled: !options.restart, issuer }
    return rollOut(context, plan, options, {
      work: await renewalWork(context, plan.specs, { ...options, caKeyFile, onlyIfNeeded, signerLag }, renewNode),
      skipReason: (spec) => `its agent ${isStillToRenew(context, spec) ? 'is still to renew it' : 'renews it'}`,
      skipIfLoginFails: (spec, error) => whyLoginIsOptional(context.folder, spec, error),
      canary: options.restart,
      restartsOnlyKubelets: true,
    })
  }

  /** Gives every node the folder's bundle. It needs no key, and restarts nothing. */
  async #distributeBundle(): Promise<boolean> {
    const { context } = this
    const { folder, cas } = context
    if (folder.nodes.length === 0) return true
    const work = async (node: RemoteNode): Promise<NodeResult> => {
      const { name, role } = node.spec
      const { ca } = await node.inspect()
      if (!this.options.replaceCa) refuseForeignCa(ca, cas)
      const files = new CaFiles(ca, { cas, controlPlane: role === 'control-plane', key: undefined, keepKey: true })
      await files.apply(node)
      return { name, outcome: files.plan.length > 0 ? 'installed' : 'skipped', detail: 'it has the CA bundle' }
    }
    const rollout = await rollOut(context, new StagePlan(context, 'pki rotate: bundle', { names: [] }), SINGLE_NODE, {
      work,
      skipReason: () => 'its agent fetches the CA bundle',
      skipIfLoginFails: (spec, error) => whyLoginIsOptional(folder, spec, error),
      canary: false,
    })
    if (!this.#reissued || !succeeded(rollout)) this.#rollout = rollout
    return succeeded(rollout)
  }
}
