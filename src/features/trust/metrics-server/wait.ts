import { formatDuration, SECOND } from '../../../lib/duration.js'
import { messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { isReady } from '../../../lib/kube/nodes.js'
import { pollUntil } from '../../../lib/poll.js'
import { listed, printable } from '../../../lib/text.js'
import { isRolledOut, type MetricsServer } from './find.js'
import type { Deployment } from './tls-settings.js'

export interface WaitOptions {
  timeoutMs: number
  interrupt?: AbortSignal | undefined
}

/** What is still missing, or undefined once the wait is over. */
type Problem = string | undefined

/** How many scrapes to allow for. A new pod needs two before it has a rate to report. */
const SCRAPES = 4

export function awaitRollout(client: KubeClient, server: MetricsServer, wait: WaitOptions): Promise<Problem> {
  return poll(server, wait, async () => {
    const deployment = await client.find<Deployment>(server.path)
    return deployment && isRolledOut(deployment) ? undefined : 'its new pods did not become ready'
  })
}

/**
 * Call this after the rollout. A sample is fresh if it is later than the first one seen of its node:
 * both times are from that node's clock, so no two clocks are compared.
 */
export function awaitFreshMetrics(client: KubeClient, server: MetricsServer, wait: WaitOptions): Promise<Problem> {
  let first: Map<string, number> | undefined
  let waiting: string[] | undefined
  return poll(server, wait, async () => {
    waiting ??= await readyNodes(client, server.nodeSelector)
    const missing = (): string => `it has no fresh metrics from ${listed((waiting ?? []).map(printable))}`
    const samples = await sampleTimes(client).catch((error) => `${missing()} (${messageOf(error)})`)
    if (typeof samples === 'string') return samples
    const baseline = first ?? samples
    const stale = waiting.filter((name) => (samples.get(name) ?? 0) <= (baseline.get(name) ?? 0))
    // A Node that is no longer Ready is not waited for. Listing Nodes is costly, so do it only once some have reported.
    const ready =
      stale.length > 0 && stale.length < waiting.length && new Set(await readyNodes(client, server.nodeSelector))
    first = baseline
    waiting = ready ? stale.filter((name) => ready.has(name)) : stale
    return waiting.length === 0 ? undefined : missing()
  })
}

async function poll({ resolutionMs }: MetricsServer, wait: WaitOptions, check: () => Promise<Problem>) {
  const timeoutMs = wait.timeoutMs + SCRAPES * resolutionMs
  const polling = { timeoutMs, intervalMs: Math.min(resolutionMs, 2 * SECOND), signal: wait.interrupt }
  const problem = await pollUntil(
    () => check().catch(messageOf),
    (found) => found === undefined,
    polling,
  )
  if (problem === undefined) return undefined
  return wait.interrupt?.aborted ? 'the wait for it was interrupted' : `after ${formatDuration(timeoutMs)}, ${problem}`
}

function readyNodes(client: KubeClient, selector: string | undefined): Promise<string[]> {
  const query = selector === undefined ? '' : `?labelSelector=${encodeURIComponent(selector)}`
  return client.list(`/api/v1/nodes${query}`, (node) => (isReady(node) ? textAt(node, 'metadata', 'name') : undefined))
}

async function sampleTimes(client: KubeClient): Promise<Map<string, number>> {
  const read = (item: unknown): [string, number] => [
    textAt(item, 'metadata', 'name') ?? '',
    Date.parse(textAt(item, 'timestamp') ?? '') || 0,
  ]
  return new Map(await client.list('/apis/metrics.k8s.io/v1beta1/nodes', read))
}
