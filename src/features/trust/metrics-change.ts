import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { CertletError, messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { Edit } from '../../lib/kube/object.js'
import { type ClusterPlan, nothing, planEdit } from '../../lib/kube/plan.js'
import { readBefore, writeBefore } from './before.js'
import type { MetricsServer } from './metrics-server.js'
import { awaitFreshMetrics, awaitRollout, type Patience } from './metrics-wait.js'
import { bundleDigest } from './published.js'
import { asYaml, helmValues, mergePatch } from './snippets.js'
import {
  CA_ARG,
  type Container,
  type Deployment,
  DIGEST,
  readWiring,
  serverOf,
  setWiring,
  verifyingWiring,
  Wiring,
} from './wiring.js'

/** `fallback` is there while a change is unproven, so that a run that is killed leaves the next one to prove or undo it. */
const Before = z.object({ original: Wiring, fallback: z.optional(Wiring) })
type Before = z.infer<typeof Before>

export const nameOf = ({ namespace, name }: MetricsServer): string => `metrics-server (${namespace}/${name})`
export const digestOf = ({ deployment }: MetricsServer) => deployment.spec.template.metadata.annotations?.[DIGEST]

interface State {
  wiring: Wiring
  before: Before | undefined
}

function rewire(change: (now: State, container: Container) => State): Edit<Deployment> {
  return (deployment) => {
    const container = deployment && serverOf(deployment)
    if (!deployment || !container) return deployment
    const now = { wiring: readWiring(deployment, container), before: readBefore(deployment, Before) }
    const { wiring, before } = change(now, container)
    if (wiring !== now.wiring) setWiring(deployment, container, wiring)
    if (before !== now.before) writeBefore(deployment, before)
    return deployment
  }
}

const verify = (digest: string) =>
  rewire((now, container) => {
    const wiring = verifyingWiring(now.wiring, container, digest)
    if (isDeepStrictEqual(wiring, now.wiring)) return now
    return {
      wiring,
      before: { original: now.before?.original ?? now.wiring, fallback: now.before?.fallback ?? now.wiring },
    }
  })

const confirm = rewire(({ wiring, before }) => ({ wiring, before: before && { original: before.original } }))

const fallBack = rewire((now) => {
  if (!now.before?.fallback) return now
  const { original, fallback } = now.before
  return { wiring: fallback, before: isDeepStrictEqual(original, fallback) ? undefined : { original } }
})

/** Flags that someone has chosen since are theirs. */
const restore = rewire((now) => {
  if (!now.before) return now
  const { words } = now.wiring.words.some(({ word }) => word === CA_ARG) ? now.before.original : now.wiring
  return { wiring: { ...now.before.original, words }, before: undefined }
})

export const withoutCertlet = (deployment: Deployment): Deployment => restore(structuredClone(deployment)) ?? deployment

export async function planMetricsServer(
  client: KubeClient,
  server: MetricsServer,
  bundlePem: string,
  patience: Patience,
): Promise<ClusterPlan> {
  const { manager, obstacle, path, deployment } = server
  const digest = bundleDigest(bundlePem)
  if (manager || obstacle) {
    if (!server.insecure && server.caFile !== undefined && digestOf(server) === digest) return nothing()
    const reason = manager ? `${manager} would revert it` : obstacle
    return nothing(`${nameOf(server)} is not changed, because ${reason}. ${adviceFor(server, digest)}`)
  }
  const apply = async (): Promise<void> => {
    await client.edit(path, verify(digest))
    const missing =
      deployment.spec.replicas === 0
        ? undefined
        : ((await awaitRollout(client, server, patience)) ?? (await awaitFreshMetrics(client, server, patience)))
    if (missing === undefined) return client.edit(path, confirm)
    const cause = `${nameOf(server)} was told to verify kubelets, and ${missing}`
    await client.edit(path, fallBack).catch((error) => {
      const failed = `${cause}; it could not be put back: ${messageOf(error)}`
      throw new CertletError('metrics-server-not-restored', failed, 'Run the command again, or certlet trust remove.')
    })
    const hint = 'Check that each certificate holds the address that metrics-server dials: certlet doctor'
    throw new CertletError('metrics-server-failed', `${cause}; its Deployment was put back`, hint)
  }
  const unproven = readBefore(deployment, Before)?.fallback !== undefined
  const edit: Edit<Deployment> = (found) => confirm(verify(digest)(found))
  const title = `${unproven ? 'finish making' : 'make'} ${nameOf(server)} verify kubelets`
  return planEdit(client, { title, path, current: deployment, edit, apply })
}

export async function planMetricsServerUndo(
  client: KubeClient,
  server: MetricsServer,
  patience: Patience,
): Promise<ClusterPlan & { after: Deployment }> {
  const { manager, path, deployment } = server
  if (manager) return { ...nothing(), after: deployment }
  const apply = async (): Promise<void> => {
    await client.edit(path, restore)
    // Going back must work on a broken cluster too, so pods that never come are no failure.
    if (deployment.status?.availableReplicas) await awaitRollout(client, server, patience)
  }
  const plan = await planEdit(client, {
    title: `put ${nameOf(server)} back`,
    path,
    current: deployment,
    edit: restore,
    apply,
  })
  return { ...plan, after: withoutCertlet(deployment) }
}

/** What to do about a metrics-server that certlet leaves alone. */
export function adviceFor({ deployment, manager, obstacle, name, namespace }: MetricsServer, digest: string): string {
  const values = asYaml(helmValues(digest)).trimEnd()
  if (manager === 'Kubespray')
    return `Kubespray cannot give it a CA: set metrics_server_enabled: false, and install its chart with these values:\n${values}`
  if (manager === 'Helm' || deployment.metadata.labels?.['helm.sh/chart'] !== undefined)
    return `Add these to the values of its chart:\n${values}`
  const copy = structuredClone(deployment)
  const container = serverOf(copy)
  if (obstacle || !container) {
    const patch = asYaml(mergePatch(name, namespace, { name: container?.name ?? name }, digest)).trimEnd()
    return `Replace its insecure flag with ${CA_ARG}, and patch it with:\n${patch}`
  }
  setWiring(copy, container, verifyingWiring(readWiring(copy, container), container, digest))
  const { command, args } = container
  const patch = mergePatch(
    name,
    namespace,
    { name: container.name, ...(command && { command }), ...(args && { args }) },
    digest,
  )
  return `Patch its manifest at the source with:\n${asYaml(patch).trimEnd()}`
}
