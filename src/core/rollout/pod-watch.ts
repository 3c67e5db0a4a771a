import { namesOf } from '../../lib/collections.js'
import { SECOND } from '../../lib/duration.js'
import type { CallOptions, KubeClient } from '../../lib/kube/client.js'
import { pause } from '../../lib/poll.js'
import { plural } from '../../lib/text.js'
import { awaitFirstProbe, type KubeletReadiness, type VersionedNode } from './kubelet-readiness.js'
import { type LivePod, livePod } from './live-pod.js'

interface RecoveryOptions {
  timeoutMs: number
  signal?: AbortSignal | undefined
  step(text: string): void
}

interface WatchOptions {
  /** If the kubelet has restarted already, at some time after this, pods that turned unready since then count too. */
  restartedAfter?: number | undefined
  /** Shared by the nodes of a rollout. */
  readiness?: KubeletReadiness | undefined
}

const POLL_MS = SECOND
/** Even the last request, at the deadline, gets this long for its answer. */
const LAST_REQUEST_MS = 5 * SECOND
/** For a kubelet to start a pod's probes, or to report a change in its readiness. */
const KUBELET_LAG_MS = 5 * SECOND

/** The pods of one node, through a restart. */
export class PodWatch {
  /** By UID, each pod as it was last seen. */
  readonly #seen = new Map<string, LivePod>()
  readonly #wereReady = new Set<string>()
  /** Pods that ran unready before the restart. A restarted kubelet may mark them Ready until it has probed them. */
  readonly #wereFailing = new Set<string>()
  /** Pods that lost their readiness, if only between two lists. */
  readonly #dipped = new Set<string>()
  #restartedAt = Number.NEGATIVE_INFINITY
  #probedAt = Number.POSITIVE_INFINITY
  #reverted = false

  private constructor(
    private readonly client: KubeClient,
    private readonly node: VersionedNode,
    private readonly readiness: KubeletReadiness | undefined,
  ) {}

  /** Notes which pods are Ready. Call it before the restart. */
  static async open(client: KubeClient, node: VersionedNode, options: WatchOptions = {}): Promise<PodWatch> {
    const { readiness, restartedAfter = Number.POSITIVE_INFINITY } = options
    const watch = new PodWatch(client, node, readiness)
    for (const pod of await watch.#list()) {
      watch.#seen.set(pod.uid, pod)
      if (pod.ready || pod.since >= restartedAfter) watch.#wereReady.add(pod.uid)
      else if (!pod.pending) watch.#wereFailing.add(pod.uid)
    }
    return watch
  }

  /** Call it once the kubelet is back. Until `signal` aborts, it looks for proof that this kubelet keeps pods Ready. */
  noteKubeletRestart(signal: AbortSignal): void {
    this.#restartedAt = Date.now()
    if (!this.readiness || !this.node.kubeletVersion || this.#keepsReady !== undefined) return
    const uids = [...this.#seen.values()].filter((pod) => pod.ready && hasProbes(pod)).map(({ uid }) => uid)
    if (uids.length === 0) return
    // Without the right to read the kubelet's metrics nothing is learned, which only costs time.
    void awaitFirstProbe(this.client, this.node, uids, signal)
      .catch(() => false)
      .then((probed) => {
        if (probed) this.#probedAt = Date.now()
      })
  }

  /** A revert restarts the kubelet again, so what was seen of the first restart no longer counts. */
  noteRevert(): void {
    this.#restartedAt = Date.now()
    this.#probedAt = Number.POSITIVE_INFINITY
    this.#reverted = true
  }

  /** Whether the restart cannot make a pod unready. It lists them anew, since a pod may have arrived. */
  async areSafe(signal: AbortSignal): Promise<boolean> {
    const pods = await this.#refresh({ signal })
    return this.#dipped.size === 0 && (this.#keepsReady === true || !pods.some(hasProbes))
  }

  /**
   * Waits until the pods that were Ready are Ready again, and can no longer turn unready because of the restart.
   * Returns, as namespace/name, those that are not Ready in time.
   */
  async recovered({ timeoutMs, signal, step }: RecoveryOptions): Promise<string[]> {
    const deadline = Date.now() + timeoutMs
    while (!signal?.aborted) {
      try {
        const isReported = Date.now() >= this.#probedAt + KUBELET_LAG_MS
        const pods = await this.#refresh({ signal, timeoutMs: Math.max(deadline - Date.now(), LAST_REQUEST_MS) })
        if (isReported && this.#dipped.size === 0) this.#noteKeptReady(true)
        const awaited = pods.filter((pod) => this.#isAwaited(pod))
        if (awaited.length === 0 || Date.now() >= deadline)
          return namesOf(awaited.filter(({ uid, ready }) => !ready && !this.#wereFailing.has(uid)))
        step(`waiting for ${plural(awaited.length, 'pod')}`)
      } catch (error) {
        if (!signal?.aborted && Date.now() >= deadline) throw error
      }
      await pause(Math.max(0, Math.min(POLL_MS, deadline - Date.now())), signal)
    }
    return []
  }

  #isAwaited(pod: LivePod): boolean {
    if (!this.#wereReady.has(pod.uid)) return false
    if (pod.ready) return this.#mayStillDip(pod)
    // It may have recovered just before the restart. So it gets a period for its probe to start, and one to pass it.
    return !this.#wereFailing.has(pod.uid) || this.#isWithinPeriods(pod, 2)
  }

  // A restarted kubelet starts each probe at a random time within its period, and marks the pod unready only then.
  #mayStillDip(pod: LivePod): boolean {
    const hasRun = pod.probePeriods.length === 1 && this.#dipped.has(pod.uid) && !this.#reverted
    return !hasRun && !this.#keepsReady && this.#isWithinPeriods(pod, 1)
  }

  /** Whether the restart was less than `count` periods of one of the pod's probes ago. */
  #isWithinPeriods({ probePeriods }: LivePod, count: number): boolean {
    return probePeriods.some((period) => Date.now() < this.#restartedAt + count * period + KUBELET_LAG_MS)
  }

  get #keepsReady(): boolean | undefined {
    const { kubeletVersion } = this.node
    return kubeletVersion ? this.readiness?.keepsReady(kubeletVersion) : undefined
  }

  #noteKeptReady(keptReady: boolean): void {
    if (this.node.kubeletVersion) this.readiness?.note(this.node.kubeletVersion, keptReady)
  }

  async #refresh(options: CallOptions): Promise<LivePod[]> {
    const pods = await this.#list(options)
    for (const pod of pods) {
      if (hasDipped(this.#seen.get(pod.uid), pod)) this.#dipped.add(pod.uid)
      if (pod.ready || this.#dipped.has(pod.uid)) this.#wereReady.add(pod.uid)
      this.#seen.set(pod.uid, pod)
    }
    if (this.#dipped.size > 0) this.#noteKeptReady(false)
    return pods
  }

  #list(options?: CallOptions): Promise<LivePod[]> {
    // Version 0 is served from the API server's cache, which has an index by node. Without it, each request may read
    // every pod of the cluster from etcd.
    const selector = encodeURIComponent(`spec.nodeName=${this.node.name}`)
    return this.client.list(`/api/v1/pods?fieldSelector=${selector}&resourceVersion=0`, livePod, options)
  }
}

const hasProbes = ({ probePeriods }: LivePod): boolean => probePeriods.length > 0

/** Whether a pod has lost its readiness since it was last seen, whether or not it is Ready now. */
function hasDipped(before: LivePod | undefined, now: LivePod): boolean {
  if (before?.ready) return !now.ready || now.since > before.since
  // A pod that was never Ready has been unready since before its containers started.
  return !now.ready && now.since > now.startedAt && now.since !== before?.since
}
