import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { isRolledOut } from '../../../lib/kube/deployment.js'
import { textAt } from '../../../lib/kube/json.js'
import { isReady } from '../../../lib/kube/nodes.js'
import type { Edit } from '../../../lib/kube/object.js'
import { nothing, planEdit } from '../../../lib/kube/plan.js'
import { type Polling, pollUntil } from '../../../lib/poll.js'
import { listed, printable } from '../../../lib/text.js'
import { readBefore, writeBefore } from '../objects/before-annotation.js'
import { asYaml, helmValues, mergePatch } from '../snippets.js'
import type { MetricsServer } from './find.js'
import {
  CA_ARG,
  type Container,
  type Deployment,
  metricsContainer,
  readTlsSettings,
  TlsSettings,
  verifyingSettings,
  writeTlsSettings,
} from './tls-settings.js'

/** `fallback` is set while a change is unproven, so that the run after a killed one can prove or revert it. */
const Before = z.object({ original: TlsSettings, fallback: z.optional(TlsSettings) })
type Before = z.infer<typeof Before>

interface State {
  settings: TlsSettings
  before: Before | undefined
}

type WaitOptions = Pick<Polling, 'timeoutMs' | 'signal'>

/** What is still missing, or undefined once the wait is over. */
type Problem = string | undefined

/** How many scrapes to allow for. A new pod needs two before it has a rate to report. */
const SCRAPES = 4

function editSettings(change: (current: State, container: Container) => State): Edit<Deployment> {
  return (deployment) => {
    const container = deployment && metricsContainer(deployment)
    if (!deployment || !container) return deployment
    const current = { settings: readTlsSettings(deployment, container), before: readBefore(deployment, Before) }
    const { settings, before } = change(current, container)
    if (settings !== current.settings) writeTlsSettings(deployment, container, settings)
    if (before !== current.before) writeBefore(deployment, before)
    return deployment
  }
}

const verify = (digest: string) =>
  editSettings((current, container) => {
    const settings = verifyingSettings(current.settings, container, digest)
    if (isDeepStrictEqual(settings, current.settings)) return current
    const { original = current.settings, fallback = current.settings } = current.before ?? {}
    return { settings, before: { original, fallback } }
  })

const confirm = editSettings(({ settings, before }) => ({ settings, before: before && { original: before.original } }))

const fallBack = editSettings((current) => {
  if (!current.before?.fallback) return current
  const { original, fallback } = current.before
  return { settings: fallback, before: isDeepStrictEqual(original, fallback) ? undefined : { original } }
})

/** Keeps the flags if someone has replaced certlet's since. */
const restore = editSettings((current) => {
  if (!current.before) return current
  const { words } = current.settings.words.some(({ word }) => word === CA_ARG)
    ? current.before.original
    : current.settings
  return { settings: { ...current.before.original, words }, before: undefined }
})

export const withoutCertlet = (deployment: Deployment): Deployment => restore(structuredClone(deployment)) ?? deployment

export async function planMetricsServer(client: KubeClient, server: MetricsServer, digest: string, wait: WaitOptions) {
  const { manager, whyNotEditable, path, deployment } = server
  if (manager || whyNotEditable) {
    if (!server.insecure && server.caFile !== undefined && server.podDigest === digest) return nothing()
    const reason = manager ? `${manager} would revert it` : whyNotEditable
    return nothing(`${server.title} is not changed, because ${reason}. ${adviceFor(server, digest)}`)
  }
  const apply = async (): Promise<void> => {
    await client.edit(path, verify(digest))
    const problem =
      deployment.spec.replicas === 0
        ? undefined
        : ((await awaitRollout(client, server, wait)) ?? (await awaitFreshMetrics(client, server, wait)))
    if (problem === undefined) return client.edit(path, confirm)
    const cause = `${server.title} was set to verify kubelets, but ${problem}`
    await client.edit(path, fallBack).catch((error) => {
      const failed = `${cause}; it could not be put back: ${messageOf(error)}`
      throw new CertletError('metrics-server-not-restored', failed, 'Run the command again, or certlet trust remove.')
    })
    const hint = 'Check that each certificate holds the address that metrics-server dials: certlet doctor'
    throw new CertletError('metrics-server-failed', `${cause}; its Deployment was put back`, hint)
  }
  const unproven = readBefore(deployment, Before)?.fallback !== undefined
  const edit: Edit<Deployment> = (found) => confirm(verify(digest)(found))
  const title = `${unproven ? 'finish making' : 'make'} ${server.title} verify kubelets`
  return planEdit(client, { title, path, current: deployment, edit, apply })
}

export async function planMetricsServerUndo(client: KubeClient, server: MetricsServer, wait: WaitOptions) {
  const { manager, path, deployment } = server
  if (manager) return nothing()
  const apply = async (): Promise<void> => {
    await client.edit(path, restore)
    // A removal must work on a broken cluster too, so pods that never become ready are no failure.
    if (deployment.status?.availableReplicas) await awaitRollout(client, server, wait)
  }
  return planEdit(client, { title: `put ${server.title} back`, path, current: deployment, edit: restore, apply })
}

/** What the operator must change in a metrics-server that certlet leaves alone. */
function adviceFor(server: MetricsServer, digest: string): string {
  const { deployment, manager } = server
  const values = asYaml(helmValues(digest)).trimEnd()
  if (manager === 'Kubespray')
    return `Kubespray cannot give it a CA: set metrics_server_enabled: false, and install its chart with these values:\n${values}`
  if (manager === 'Helm' || deployment.metadata.labels?.['helm.sh/chart'] !== undefined)
    return `Add these to the values of its chart:\n${values}`
  const patch = (container: Container): string => asYaml(mergePatch(server, container, digest)).trimEnd()
  const copy = structuredClone(deployment)
  const container = metricsContainer(copy)
  if (server.whyNotEditable || !container) {
    const name = container?.name ?? server.name
    return `Replace its insecure flag with ${CA_ARG}, and patch it with:\n${patch({ name })}`
  }
  writeTlsSettings(copy, container, verifyingSettings(readTlsSettings(copy, container), container, digest))
  const { name, command, args } = container
  return `Patch its manifest at the source with:\n${patch({ name, ...(command && { command }), ...(args && { args }) })}`
}

function awaitRollout(client: KubeClient, server: MetricsServer, wait: WaitOptions): Promise<Problem> {
  return poll(server, wait, async () => {
    const deployment = await client.find<Deployment>(server.path)
    return deployment && isRolledOut(deployment) ? undefined : 'its new pods did not become ready'
  })
}

/**
 * Call this after the rollout. A sample is fresh if it is later than the first one seen of its node:
 * both times are from that node's clock, so no two clocks are compared.
 */
function awaitFreshMetrics(client: KubeClient, server: MetricsServer, wait: WaitOptions): Promise<Problem> {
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
  const polling = { timeoutMs, intervalMs: Math.min(resolutionMs, 2 * SECOND), signal: wait.signal }
  const problem = await pollUntil(
    () => check().catch(messageOf),
    (found) => found === undefined,
    polling,
  )
  if (problem === undefined) return undefined
  return wait.signal?.aborted ? 'the wait for it was interrupted' : `after ${formatDuration(timeoutMs)}, ${problem}`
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
