import { formatDuration, SECOND } from '../../lib/duration.js'
import { CertletError, codeOf, messageOf } from '../../lib/errors.js'
import { pause } from '../../lib/poll.js'
import { listed } from '../../lib/text.js'
import type { Context } from '../context/context.js'
import { type Applied, applyChange, type Change } from '../node/apply-change.js'
import type { RemoteNode } from '../node/remote-node.js'
import { type Watched, watchUnits } from '../node/unit-watch.js'
import type { KubeletReadiness } from './kubelet-readiness.js'
import type { RolloutPlan } from './plan.js'
import type { PodWatch } from './pod-watch.js'
import type { Slot, Verdict } from './window.js'

export interface Waits {
  settleMs: number
  /** After that, for the node's pods. */
  readyTimeoutMs: number
}

/** What a rollout adds to a node's task. */
interface TaskOptions {
  plan?: RolloutPlan | undefined
  readiness?: KubeletReadiness | undefined
  /** Whether the node may give its slot up while it is watched, if its pods cannot turn unready. */
  mayRelease?: boolean
  onRestarted?(): void
}

/** How often a node that has given its slot up looks for new pods. */
const RECHECK_MS = 2 * SECOND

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
  /** Set once a restart is proven. `released` says whether the node gave its slot up during the watch. */
  restart: { beganAt: number; released: boolean } | undefined

  constructor(
    private readonly context: Context,
    private readonly name: string,
    private readonly slot: Slot,
    private readonly waits: Waits,
    private readonly options: TaskOptions = {},
  ) {
    this.interrupted = options.plan?.interrupted(name)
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
    await this.#beginChange(() => !change.expectsReload)
    const beganAt = Date.now()
    const pods = await this.#watchPods()
    await this.options.plan?.noteSwitching(this.name, change.mark)
    const kubeletPods = change.transaction.watch?.includes('kubelet') ? pods : undefined
    const watching = new AbortController()
    const applied = await applyChange(change, {
      step: (doing) => this.step(doing),
      settleMs: this.waits.settleMs,
      interrupt: this.context.interrupt,
      onRestarted: () => {
        this.#noteRestart(beganAt)
        this.slot.noteRestart(true)
        kubeletPods?.noteKubeletRestart(watching.signal)
        if (kubeletPods && this.options.mayRelease) void this.#releaseWhileSafe(kubeletPods, watching.signal)
      },
      onFailure: () => {
        this.slot.noteFailure()
        // The revert restarts the node once more.
        this.slot.noteRestart(true)
        watching.abort()
      },
      onReverted: () => kubeletPods?.noteRevert(),
      settle: () => this.#awaitPods(pods),
    }).finally(() => watching.abort())
    if (applied.state === 'undone' && !change.wasDown) {
      await this.#awaitPods(kubeletPods)
      // The node's error is that of the change.
      if (this.podError) this.warnings.push(this.podError.message)
    }
    if (applied.state === 'proven' && applied.restartedNothing && !this.restart) this.slot.noteRestart(false)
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
    // It may only have reloaded, so it does not count as the first restarted node.
    await this.#beginChange(() => false)
    this.#noteRestart(Date.now())
    const pods = await this.#watchPods(this.options.plan?.startedAt)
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

  async #beginChange(willRestart: () => boolean): Promise<void> {
    await this.waitForSlot()
    if (!(await this.slot.beginChange(willRestart))) throw new NotStarted()
  }

  #noteRestart(beganAt: number): void {
    this.restart ??= { beganAt, released: false }
    this.options.onRestarted?.()
  }

  /** The node takes its slot back for good if a pod is at risk, if the API fails, or when `watching` aborts. */
  async #releaseWhileSafe(pods: PodWatch, watching: AbortSignal): Promise<void> {
    const isWanted = (): boolean => !watching.aborted && this.#mustWait
    while (isWanted() && (await pods.areSafe(watching).catch(() => false)) && isWanted()) {
      if (this.restart) this.restart.released = true
      this.slot.hold(false)
      await pause(RECHECK_MS, watching)
    }
    this.slot.hold(true)
  }

  get #mustWait(): boolean {
    return this.waits.settleMs > 0 && !this.slot.unneeded.aborted
  }

  async #watchPods(restartedAfter?: number): Promise<PodWatch | undefined> {
    if (!this.context.cluster.api || !this.#mustWait) return undefined
    const node = this.context.cluster.node(this.name)
    if (!node) return this.#withoutPods('no Node has its name or address')
    const { PodWatch } = await import('./pod-watch.js')
    const options = { restartedAfter, readiness: this.options.readiness }
    return PodWatch.open(this.context.cluster.api.client, node, options).catch((cause: unknown) => {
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
