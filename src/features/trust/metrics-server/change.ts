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

/** `fallback` is set while a change is unproven, so that the run after a killed one can prove or revert it. */
const Before = z.object({ original: TlsSettings, fallback: z.optional(TlsSettings) })
type Before = z.infer<typeof Before>

interface State {
  settings: TlsSettings
  before: Before | undefined
}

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

export async function planMetricsServer(
  client: KubeClient,
  server: MetricsServer,
  bundlePem: string,
  wait: WaitOptions,
): Promise<ClusterPlan> {
  const { manager, whyNotEditable, path, deployment } = server
  const digest = bundleDigest(bundlePem)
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

export async function planMetricsServerUndo(
  client: KubeClient,
  server: MetricsServer,
  wait: WaitOptions,
): Promise<ClusterPlan> {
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
