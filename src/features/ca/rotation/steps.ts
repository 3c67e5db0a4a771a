import type { Context } from '../../../core/context/context.js'
import { hasOverlap, type Rotation } from '../../../core/folder/ca-rotation.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import type { RunReport } from '../../../core/rollout/result.js'
import { CertletError } from '../../../lib/errors.js'
import { refreshCaSecret } from '../../signer/index.js'
import { applyTrust, refuseOlderCheckout, refuseRemovedTrust } from '../../trust/index.js'
import { managesClients, outdatedClients, requireClusterApi, signerLag } from './clients.js'
import { plannedSteps, rotationStatus } from './describe.js'
import { distributeBundle, NO_NODES, type ReissueOptions, reissue } from './rollouts.js'
import { CaRotationStore } from './store.js'

export type RotationReport = ReturnType<RotationSteps['report']> & { plan?: string[] }

const succeeded = ({ nodes, stopped }: RunReport): boolean =>
  stopped === undefined && nodes.every(({ error, outcome }) => !error && outcome !== 'not-started')

/** The steps that `pki rotate`, `--finish` and `--abort` share. It collects their results for the report. */
export class RotationSteps {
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
    this.#rollout = await reissue(this.context, { ...this.options, caKeyFile }, lag)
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

  async #distributeBundle(): Promise<boolean> {
    const rollout = await distributeBundle(this.context, this.options.replaceCa)
    if (!this.#reissued || !succeeded(rollout)) this.#rollout = rollout
    return succeeded(rollout)
  }
}
