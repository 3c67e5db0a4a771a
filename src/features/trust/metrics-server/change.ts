import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { CertletError, messageOf } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import type { Edit } from '../../../lib/kube/object.js'
import { type ClusterPlan, nothing, planEdit } from '../../../lib/kube/plan.js'
import { readBefore, writeBefore } from '../objects/before-annotation.js'
import { bundleDigest } from '../objects/bundle-configmap.js'
import { asYaml, helmValues, mergePatch } from '../snippets.js'
import type { MetricsServer } from './find.js'
import {
  BUNDLE_ANNOTATION,
  CA_ARG,
  type Container,
  type Deployment,
  metricsContainer,
  readTlsSettings,
  TlsSettings,
  verifyingSettings,
  writeTlsSettings,
} from './tls-settings.js'
import { awaitFreshMetrics, awaitRollout, type WaitOptions } from './wait.js'

/** `fallback` is there while a change is unproven, so that a run that is killed leaves the next one to prove or undo it. */
const Before = z.object({ original: TlsSettings, fallback: z.optional(TlsSettings) })
type Before = z.infer<typeof Before>

export const describeMetricsServer = ({ namespace, name }: MetricsServer): string =>
  `metrics-server (${namespace}/${name})`
export const podBundleDigest = ({ deployment }: MetricsServer) =>
  deployment.spec.template.metadata.annotations?.[BUNDLE_ANNOTATION]

interface State {
  wiring: TlsSettings
  before: Before | undefined
}

function editSettings(change: (now: State, container: Container) => State): Edit<Deployment> {
  return (deployment) => {
    const container = deployment && metricsContainer(deployment)
    if (!deployment || !container) return deployment
    const now = { wiring: readTlsSettings(deployment, container), before: readBefore(deployment, Before) }
    const { wiring, before } = change(now, container)
    if (wiring !== now.wiring) writeTlsSettings(deployment, container, wiring)
    if (before !== now.before) writeBefore(deployment, before)
    return deployment
  }
}

const verify = (digest: string) =>
  editSettings((now, container) => {
    const wiring = verifyingSettings(now.wiring, container, digest)
    if (isDeepStrictEqual(wiring, now.wiring)) return now
    return {
      wiring,
      before: { original: now.before?.original ?? now.wiring, fallback: now.before?.fallback ?? now.wiring },
    }
  })

const confirm = editSettings(({ wiring, before }) => ({ wiring, before: before && { original: before.original } }))

const fallBack = editSettings((now) => {
  if (!now.before?.fallback) return now
  const { original, fallback } = now.before
  return { wiring: fallback, before: isDeepStrictEqual(original, fallback) ? undefined : { original } }
})

/** Flags that someone has chosen since are theirs. */
const restore = editSettings((now) => {
  if (!now.before) return now
  const { words } = now.wiring.words.some(({ word }) => word === CA_ARG) ? now.before.original : now.wiring
  return { wiring: { ...now.before.original, words }, before: undefined }
})

export const withoutCertlet = (deployment: Deployment): Deployment => restore(structuredClone(deployment)) ?? deployment

export async function planMetricsServer(
  client: KubeClient,
  server: MetricsServer,
  bundlePem: string,
  wait: WaitOptions,
): Promise<ClusterPlan> {
  const { manager, whyNotEditable: obstacle, path, deployment } = server
  const digest = bundleDigest(bundlePem)
  if (manager || obstacle) {
    if (!server.insecure && server.caFile !== undefined && podBundleDigest(server) === digest) return nothing()
    const reason = manager ? `${manager} would revert it` : obstacle
    return nothing(`${describeMetricsServer(server)} is not changed, because ${reason}. ${adviceFor(server, digest)}`)
  }
  const apply = async (): Promise<void> => {
    await client.edit(path, verify(digest))
    const missing =
      deployment.spec.replicas === 0
        ? undefined
        : ((await awaitRollout(client, server, wait)) ?? (await awaitFreshMetrics(client, server, wait)))
    if (missing === undefined) return client.edit(path, confirm)
    const cause = `${describeMetricsServer(server)} was told to verify kubelets, and ${missing}`
    await client.edit(path, fallBack).catch((error) => {
      const failed = `${cause}; it could not be put back: ${messageOf(error)}`
      throw new CertletError('metrics-server-not-restored', failed, 'Run the command again, or certlet trust remove.')
    })
    const hint = 'Check that each certificate holds the address that metrics-server dials: certlet doctor'
    throw new CertletError('metrics-server-failed', `${cause}; its Deployment was put back`, hint)
  }
  const unproven = readBefore(deployment, Before)?.fallback !== undefined
  const edit: Edit<Deployment> = (found) => confirm(verify(digest)(found))
  const title = `${unproven ? 'finish making' : 'make'} ${describeMetricsServer(server)} verify kubelets`
  return planEdit(client, { title, path, current: deployment, edit, apply })
}

export async function planMetricsServerUndo(
  client: KubeClient,
  server: MetricsServer,
  wait: WaitOptions,
): Promise<ClusterPlan & { after: Deployment }> {
  const { manager, path, deployment } = server
  if (manager) return { ...nothing(), after: deployment }
  const apply = async (): Promise<void> => {
    await client.edit(path, restore)
    // Going back must work on a broken cluster too, so pods that never come are no failure.
    if (deployment.status?.availableReplicas) await awaitRollout(client, server, wait)
  }
  const plan = await planEdit(client, {
    title: `put ${describeMetricsServer(server)} back`,
    path,
    current: deployment,
    edit: restore,
    apply,
  })
  return { ...plan, after: withoutCertlet(deployment) }
}

/** What to do about a metrics-server that certlet leaves alone. */
export function adviceFor(
  { deployment, manager, whyNotEditable: obstacle, name, namespace }: MetricsServer,
  digest: string,
): string {
  const values = asYaml(helmValues(digest)).trimEnd()
  if (manager === 'Kubespray')
    return `Kubespray cannot give it a CA: set metrics_server_enabled: false, and install its chart with these values:\n${values}`
  if (manager === 'Helm' || deployment.metadata.labels?.['helm.sh/chart'] !== undefined)
    return `Add these to the values of its chart:\n${values}`
  const copy = structuredClone(deployment)
  const container = metricsContainer(copy)
  if (obstacle || !container) {
    const patch = asYaml(mergePatch(name, namespace, { name: container?.name ?? name }, digest)).trimEnd()
    return `Replace its insecure flag with ${CA_ARG}, and patch it with:\n${patch}`
  }
  writeTlsSettings(copy, container, verifyingSettings(readTlsSettings(copy, container), container, digest))
  const { command, args } = container
  const patch = mergePatch(
    name,
    namespace,
    { name: container.name, ...(command && { command }), ...(args && { args }) },
    digest,
  )
  return `Patch its manifest at the source with:\n${asYaml(patch).trimEnd()}`
}
