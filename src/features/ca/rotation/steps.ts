import type { Context } from '../../../core/context/context.js'
import { hasOverlap, type Rotation } from '../../../core/folder/ca-rotation.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import type { RunReport } from '../../../core/rollout/result.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { refreshCaSecret } from '../../signer/index.js'
import { refuseOlderCheckout, refuseRemovedTrust } from '../../trust/index.js'
import { hasClients, laggingClients, updateClients } from './clients.js'
import { NO_NODES, type ReissueOptions, reissue, spreadBundle, succeeded } from './dependents.js'
import { type RotationStatus, rotationStatus, stepsAhead } from './describe.js'
import { signerLag } from './signer.js'
import { CaRotationStore } from './store.js'

interface ApiServerRestart {
  name: string
  /** Null where it could not be measured. */
  awayMs: number | null
}

export interface RotationReport {
  /** Undefined once it is over. */
  standing: RotationStatus | undefined
  ended: 'finished' | 'aborted' | undefined
  /** The CA that signs now. */
  ca: Certificate
  /** Of the reissue, or else of the bundle's way to the nodes. */
  rollout: RunReport
  apiServers: ApiServerRestart[]
  notices: string[]
  /** In a dry run, what would be done. */
  plan: string[] | undefined
  failed: boolean
}

/** The steps that a rotation, its finish and its abort are made of, and what came of them. */
export class Stages {
  readonly course: CaRotationStore
  readonly notices: string[] = []
  readonly #apiServers: ApiServerRestart[] = []
  #rollout = NO_NODES
  #reissued = false
  #clientsLag = false
  #signerLags = false

  constructor(
    readonly context: Context,
    private readonly options: ReissueOptions,
  ) {
    this.course = new CaRotationStore(context)
  }

  get interrupted(): boolean {
    return this.context.interrupt.aborted
  }

  /** Before the folder's stage, the clients or the signer's Secret change: none of them can refuse as a node does. */
  async refuseOlderCheckout(): Promise<void> {
    if (this.options.replaceCa) return
    const reports = await refuseOlderCheckout(this.context, refuseForeignCa)
    if (hasClients(this.context)) refuseRemovedTrust(reports)
  }

  /** Hands out a bundle that has gained a CA. That can harm nobody, so a node that is away holds nothing up. */
  async widenTrust(): Promise<void> {
    await this.#spread()
    if (!this.stopped) await this.updateClients(true)
  }

  /** Hands out a bundle that has lost a CA, and says whether all took it. Clients go first, since they can refuse. */
  async narrowTrust(rotation: Rotation): Promise<boolean> {
    await this.updateClients(this.options.force || !hasOverlap(rotation))
    const spread = await this.#spread()
    // The signer's leaves go without the cross-certificate from now on.
    this.notices.push(...(await refreshCaSecret(this.context, this.options.caKeyFile)))
    const lagging = await laggingClients(this.context)
    this.notices.push(...lagging)
    this.#clientsLag = lagging.length > 0
    return spread && !this.#clientsLag
  }

  /** With `force`, Nodes that would fail verification and control planes that are away are only reported. */
  async updateClients(force: boolean): Promise<void> {
    const { apiServers, notices } = await updateClients(this.context, force, this.options.settleMs)
    const restarted = apiServers.filter(({ outcome }) => outcome === 'changed')
    this.#apiServers.push(...restarted.map(({ name, awayMs = null }) => ({ name, awayMs })))
    this.notices.push(...notices)
  }

  async #spread(): Promise<boolean> {
    const rollout = await spreadBundle(this.context, this.options.replaceCa)
    if (!this.#reissued || !succeeded(rollout)) this.#rollout = rollout
    return succeeded(rollout)
  }

  get stopped(): boolean {
    return this.interrupted || this.#rollout.stopped !== undefined
  }

  /** Says whether the signer, and every node that certlet renews, now has a leaf of the signing CA. --finish waits for the others. */
  async reissue(caKeyFile: string | undefined): Promise<boolean> {
    this.notices.push(...(await refreshCaSecret(this.context, caKeyFile)))
    const lag = await signerLag(this.context, this.context.timeoutMs)
    if (lag) this.notices.push(`${lag.message}. ${lag.hint}`)
    this.#signerLags = lag !== undefined
    this.#rollout = await reissue(this.context, { ...this.options, caKeyFile }, lag)
    this.#reissued = true
    return !lag && succeeded(this.#rollout) && this.#rollout.nodes.length === this.context.folder.nodes.length
  }

  report(): RotationReport {
    const { rotation, ended } = this.course.history
    return {
      standing: rotation && rotationStatus(rotation),
      ended,
      ca: this.context.cas.bundle[0],
      // The command resumes by itself.
      rollout: { ...this.#rollout, resumable: false },
      apiServers: this.#apiServers,
      notices: this.notices,
      plan: undefined,
      failed:
        !succeeded(this.#rollout) ||
        this.#clientsLag ||
        this.#signerLags ||
        (this.interrupted && rotation !== undefined),
    }
  }

  /** The report of a dry run that would go on from this stage. */
  plan(rotation: Rotation, ...first: string[]): RotationReport {
    return { ...this.report(), plan: [...first, ...stepsAhead(rotation, hasClients(this.context))] }
  }
}
