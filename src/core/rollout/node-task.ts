import { formatDuration } from '../../lib/duration.js'
import { CertletError, codeOf, messageOf } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import type { Context } from '../context/context.js'
import { type Applied, applyChange, type Change } from '../node/apply-change.js'
import type { RemoteNode } from '../node/remote-node.js'
import { type Watched, watchUnits } from '../node/unit-watch.js'
import type { RolloutPlan } from './plan.js'
import type { PodWatch } from './pod-watch.js'
import type { Slot, Verdict } from './window.js'

export interface Waits {
  settleMs: number
  /** After that, for the node's pods. */
  readyTimeoutMs: number
}

const VERDICTS: Record<Applied<unknown>['state'], Verdict> = {
  proven: 'proven',
  staged: 'untouched',
  undone: 'failed',
  unsure: 'in-doubt',
}

const CUT_SHORT = new CertletError(
  'not-watched',
  'interrupted before the end of --settle, so the node is not proven to stay up',
  'To finish, run the command again, with --resume if it has that flag.',
)

export class NotStarted extends Error {}

/** One node's part in a rollout. */
export class NodeTask {
  verdict: Verdict = 'untouched'
  readonly warnings: string[] = []
  /** Set if the node's pods did not recover. A revert would only restart the kubelet once more. */
  podError: CertletError | undefined
  /** Set if the node was not watched to the end of its settling time. */
  cutShort: CertletError | undefined
  /** The generation that an interrupted run was switching this node to. */
  readonly interrupted: string | undefined

  constructor(
    private readonly context: Context,
    private readonly name: string,
    private readonly slot: Slot,
    private readonly waits: Waits,
    private readonly plan: RolloutPlan | undefined,
  ) {
    this.interrupted = plan?.interrupted(name)
  }

  step(doing: string): void {
    this.context.progress.step(this.name, doing)
  }

  /** Waits for a slot in the window. If the run stops first, the node's work ends here. */
  async waitForSlot(): Promise<void> {
    this.step('waiting')
    if (!(await this.slot.take())) throw new NotStarted()
  }

  async apply<Proof>(change: Change<Proof>): Promise<Applied<Proof>> {
    await this.waitForSlot()
    const pods = await this.#watchPods()
    await this.plan?.noteSwitching(this.name, change.mark)
    const applied = await applyChange(change, {
      step: (doing) => this.step(doing),
      settleMs: this.waits.settleMs,
      interrupt: this.context.interrupt,
      settle: () => this.#awaitPods(pods),
    })
    if (applied.state === 'proven' && applied.cutShort) this.cutShort = CUT_SHORT
    const isNoWorse = change.wasDown && applied.state !== 'proven'
    this.verdict = isNoWorse ? 'untouched' : VERDICTS[applied.state]
    if (this.podError) this.verdict = 'in-doubt'
    return applied
  }

  /**
   * For a node whose change an interrupted run made, and this one has proven. It may have restarted a moment ago.
   * Throws if a unit does not stay up.
   */
  async watchAgain(watched: Watched): Promise<void> {
    await this.waitForSlot()
    const pods = await this.#watchPods(this.plan?.startedAt)
    this.step('settling')
    this.verdict = 'in-doubt'
    if (await watchUnits(watched, this.waits.settleMs, this.context.interrupt)) await this.#awaitPods(pods)
    else this.cutShort = CUT_SHORT
    if (!this.podError) this.verdict = 'proven'
  }

  /** The same, but it returns false if the kubelet does not stay up. */
  kubeletStaysUp(node: RemoteNode): Promise<boolean> {
    return this.watchAgain({ node, units: ['kubelet'] }).then(
      () => true,
      (error: unknown) => (codeOf(error) === 'did-not-settle' ? false : Promise.reject(error)),
    )
  }

  get #mustWait(): boolean {
    return this.waits.settleMs > 0 && !this.slot.unneeded.aborted
  }

  async #watchPods(restartedAfter?: number): Promise<PodWatch | undefined> {
    if (!this.context.cluster.api || !this.#mustWait) return undefined
    const node = this.context.cluster.node(this.name)
    if (!node) return this.#withoutPods('no Node has its name or address')
    const { watchPods } = await import('./pod-watch.js')
    return watchPods(this.context.cluster.api, node.name, restartedAfter).catch((cause: unknown) => {
      if (codeOf(cause) === 'api-forbidden') return this.#withoutPods(cause)
      const hint = 'Run this again once the API answers. To restart kubelets with no wait, pass --settle 0.'
      throw new CertletError('pods-unknown', `its pods cannot be watched: ${messageOf(cause)}`, hint, { cause })
    })
  }

  // Some seconds after a restart a kubelet marks its pods unready, so many restarts at once can empty a Service.
  async #awaitPods(pods: PodWatch | undefined): Promise<boolean> {
    if (!pods || !this.#mustWait) return false
    const { readyTimeoutMs: timeoutMs } = this.waits
    const signal = this.slot.unneeded
    const unready = await pods
      .recovered({ timeoutMs, signal, step: (doing) => this.step(doing) })
      .then((names) => listed(names, 5), messageOf)
    if (unready) {
      this.podError = new CertletError(
        'pods-not-ready',
        `pods were not seen Ready again within ${formatDuration(timeoutMs)}: ${unready}`,
        'See why with kubectl describe pod. Then run the command again, with --resume if it has that flag.',
      )
    }
    return true
  }

  #withoutPods(error: unknown): undefined {
    this.warnings.push(`its pods were not waited for: ${messageOf(error)}`)
    return undefined
  }
}
