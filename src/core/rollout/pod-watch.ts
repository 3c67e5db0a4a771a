import { SECOND } from '../../lib/duration.js'
import type { CallOptions } from '../../lib/kube/client.js'
import { at, listAt, textAt } from '../../lib/kube/json.js'
import { pause } from '../../lib/poll.js'
import { plural, printable } from '../../lib/text.js'
import type { ClusterApi } from '../context/cluster-api.js'

interface RecoveryOptions {
  timeoutMs: number
  signal?: AbortSignal | undefined
  step(text: string): void
}

export type PodWatch = Awaited<ReturnType<typeof watchPods>>

const POLL_MS = SECOND
/** Even the last request, at the deadline, gets this long for its answer. */
const LAST_REQUEST_MS = 5 * SECOND

/**
 * Notes which pods of a node are Ready. Call it before the kubelet restarts.
 * If it has restarted already, at some time after `restartedAfter`, pods that turned unready since then count too.
 */
export async function watchPods(
  { client }: Pick<ClusterApi, 'client'>,
  nodeName: string,
  restartedAfter = Number.POSITIVE_INFINITY,
) {
  // Version 0 is served from the API server's cache, which has an index by node. Without it, each request may read
  // every pod of the cluster from etcd.
  const path = `/api/v1/pods?fieldSelector=${encodeURIComponent(`spec.nodeName=${nodeName}`)}&resourceVersion=0`
  const livePods = (options?: CallOptions) => client.list(path, livePod, options)
  const wereReady = new Set(
    (await livePods()).filter(({ ready, since }) => ready || since >= restartedAfter).map(({ uid }) => uid),
  )

  /** Waits until the pods that were Ready are Ready again. Returns, as namespace/name, those that are not in time. */
  async function recovered({ timeoutMs, signal, step }: RecoveryOptions): Promise<string[]> {
    const deadline = Date.now() + timeoutMs
    while (wereReady.size > 0 && !signal?.aborted) {
      try {
        const pods = await livePods({ signal, timeoutMs: Math.max(deadline - Date.now(), LAST_REQUEST_MS) })
        const late = pods.filter(({ uid, ready }) => wereReady.has(uid) && !ready).map(({ name }) => name)
        if (late.length === 0 || Date.now() >= deadline) return late
        step(`waiting for ${plural(late.length, 'pod')}`)
      } catch (error) {
        if (!signal?.aborted && Date.now() >= deadline) throw error
      }
      await pause(Math.max(0, Math.min(POLL_MS, deadline - Date.now())), signal)
    }
    return []
  }
  return { recovered }
}

/** Undefined for a pod that is finished or terminating, which will never be Ready again. */
function livePod(item: unknown) {
  const phase = textAt(item, 'status', 'phase')
  if (phase === 'Succeeded' || phase === 'Failed' || at(item, 'metadata', 'deletionTimestamp')) return undefined
  const [uid = '', namespace, name] = ['uid', 'namespace', 'name'].map((key) => textAt(item, 'metadata', key))
  const condition = listAt(item, 'status', 'conditions').find((entry) => at(entry, 'type') === 'Ready')
  // When its readiness last changed, in milliseconds.
  const since = Date.parse(textAt(condition, 'lastTransitionTime') ?? '')
  return { uid, since, name: printable(`${namespace}/${name}`), ready: at(condition, 'status') === 'True' }
}
