// The changes that `trust apply` and `trust remove` make through the Kubernetes API. Planning only reads.

import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { interruptedError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { type ClusterPlan, type ClusterStep, joinPlans, nothing } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { planInventoryConfigMap, planInventoryConfigMapRemoval } from '../../signer/index.js'
import { planMetricsServer, planMetricsServerUndo, withoutCertlet } from '../metrics-server/change.js'
import { findMetricsServer } from '../metrics-server/find.js'
import { mountsBundle } from '../metrics-server/tls-settings.js'
import { BUNDLE_CONFIGMAP, bundleDigest, bundleNamespaces, planPublish, planUnpublish } from './bundle-configmap.js'
import { planKubeadm, planKubeadmUndo } from './kubeadm-config.js'

export type StepResult = Pick<ClusterStep, 'title' | 'diff'>

interface TrustSettings {
  bundlePem: string
  /** The value of the API server's --kubelet-certificate-authority. */
  flagPath: string
  /** For each of metrics-server's rollout and first metrics, on top of the time that its scrapes take. */
  timeoutMs: number
}

/** Has no steps once everything is in place. */
export async function planObjectChanges(context: Context, api: ClusterApi, trust: TrustSettings): Promise<ClusterPlan> {
  const { client } = api
  const { bundlePem, flagPath, timeoutMs } = trust
  const wait = { timeoutMs, signal: context.interrupt }
  const server = await findMetricsServer(client)
  const plans: ClusterPlan[] = []
  let serverGetsBundle = true
  for (const namespace of await bundleNamespaces(client, server?.namespace)) {
    const plan = await planPublish(client, namespace, bundlePem)
    if (namespace === server?.namespace) serverGetsBundle = plan.notices.length === 0
    plans.push(plan)
  }
  plans.push(await planInventoryConfigMap(context, api), await planKubeadm(client, flagPath))
  if (server && serverGetsBundle) plans.push(await planMetricsServer(client, server, bundleDigest(bundlePem), wait))
  else if (server) plans.push(nothing(`${server.title} is not changed until that ConfigMap has the bundle.`))
  return joinPrintable(plans)
}

export async function planObjectRemoval(client: KubeClient, timeoutMs: number): Promise<ClusterPlan> {
  const server = await findMetricsServer(client)
  const plans = server ? [await planMetricsServerUndo(client, server, { timeoutMs })] : []
  plans.push(await planKubeadmUndo(client), await planInventoryConfigMapRemoval(client))
  const staysMounted = server && mountsBundle(server.manager ? server.deployment : withoutCertlet(server.deployment))
  for (const namespace of await bundleNamespaces(client, server?.namespace)) {
    if (staysMounted && namespace === server.namespace) {
      const cause = `${server.title} still mounts the ConfigMap ${namespace}/${BUNDLE_CONFIGMAP}, so that stays`
      plans.push(nothing(`${cause}. Take the volume and the CA flag out of its manifest, and run this again.`))
    } else plans.push(await planUnpublish(client, namespace))
  }
  return joinPrintable(plans)
}

/** Applies the steps in order. A dry run only lists them. */
export async function applySteps(
  { progress, dryRun, interrupt }: Pick<Context, 'progress' | 'dryRun' | 'interrupt'>,
  steps: readonly ClusterStep[],
): Promise<StepResult[]> {
  progress.begin(steps.length)
  for (const step of dryRun ? [] : steps) {
    if (interrupt.aborted) throw interruptedError()
    progress.step('cluster', step.title)
    await step.apply().finally(() => progress.finish('cluster'))
  }
  return steps.map(({ title, diff }) => ({ title, diff }))
}

/** Notices quote text from the cluster's objects. */
function joinPrintable(plans: readonly ClusterPlan[]): ClusterPlan {
  const { steps, notices } = joinPlans(plans)
  return { steps, notices: notices.map((notice) => notice.split('\n').map(printable).join('\n')) }
}
