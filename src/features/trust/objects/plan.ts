// The Kubernetes objects behind `trust apply` and `trust remove`. Planning only reads.

import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { textAt } from '../../../lib/kube/json.js'
import { type ClusterPlan, joinPlans, nothing } from '../../../lib/kube/plan.js'
import { printable } from '../../../lib/text.js'
import { planInventoryConfigMap, planInventoryConfigMapRemoval } from '../../signer/index.js'
import {
  describeMetricsServer,
  planMetricsServer,
  planMetricsServerUndo,
  podBundleDigest,
} from '../metrics-server/change.js'
import { findMetricsServer, isRolledOut } from '../metrics-server/find.js'
import { BUNDLE_ANNOTATION, type Deployment } from '../metrics-server/tls-settings.js'
import {
  BUNDLE_CONFIGMAP,
  bundleDigest,
  bundleNamespaces,
  isPublished,
  planPublish,
  planUnpublish,
} from './bundle-configmap.js'
import { planKubeadm, planKubeadmUndo } from './kubeadm-config.js'

export type { ClusterPlan, ClusterStep } from '../../../lib/kube/plan.js'

export interface ClientTrust {
  bundlePem: string
  /** The value of the API server's --kubelet-certificate-authority. */
  flagPath: string
  /** For each of metrics-server's rollout and first metrics, on top of the time that its scrapes take. */
  timeoutMs: number
}

/** No steps once all is in place. */
export async function planClientTrust(context: Context, view: ClusterApi, trust: ClientTrust): Promise<ClusterPlan> {
  const { client } = view
  const { bundlePem, flagPath, timeoutMs } = trust
  const server = await findMetricsServer(client)
  const plans: ClusterPlan[] = []
  let bundleComes = true
  for (const namespace of await bundleNamespaces(client, server?.namespace)) {
    const plan = await planPublish(client, namespace, bundlePem)
    if (namespace === server?.namespace) bundleComes = plan.notices.length === 0
    plans.push(plan)
  }
  plans.push(await planInventoryConfigMap(context, view), await planKubeadm(client, flagPath))
  if (server && !bundleComes)
    plans.push(nothing(`${describeMetricsServer(server)} is not changed until that ConfigMap has the bundle.`))
  else if (server)
    plans.push(await planMetricsServer(client, server, bundlePem, { timeoutMs, interrupt: context.interrupt }))
  return shown(plans)
}

export async function planClientUntrust({ client }: ClusterApi, options: { timeoutMs: number }): Promise<ClusterPlan> {
  const server = await findMetricsServer(client)
  const undo = server && (await planMetricsServerUndo(client, server, options))
  const plans = [undo ?? nothing(), await planKubeadmUndo(client), await planInventoryConfigMapRemoval(client)]
  for (const namespace of await bundleNamespaces(client, server?.namespace)) {
    if (undo && namespace === server.namespace && mountsBundle(undo.after)) {
      const cause = `${describeMetricsServer(server)} still mounts the ConfigMap ${namespace}/${BUNDLE_CONFIGMAP}, so that stays`
      plans.push(nothing(`${cause}. Take the volume and the CA flag out of its manifest, and run this again.`))
    } else plans.push(await planUnpublish(client, namespace))
  }
  return shown(plans)
}

/** Says so if metrics-server verifies kubelets, and not with this bundle. */
export async function whyMetricsServerIsOutdated(
  { client }: ClusterApi,
  bundlePem: string,
): Promise<string | undefined> {
  const server = await findMetricsServer(client)
  if (!server || server.insecure) return undefined
  const digest = bundleDigest(bundlePem)
  const lag = (reason: string): string =>
    printable(`${describeMetricsServer(server)} has not loaded the bundle: ${reason}`)
  if (server.caFile === undefined) return lag("it trusts only the cluster's own CA")
  if (mountsBundle(server.deployment) && !(await isPublished(client, server.namespace, bundlePem)))
    return lag(`the ConfigMap ${server.namespace}/${BUNDLE_CONFIGMAP} holds another`)
  if (podBundleDigest(server) !== digest) return lag(`its pods lack the annotation ${BUNDLE_ANNOTATION}: ${digest}`)
  return isRolledOut(server.deployment) ? undefined : lag('its rollout is not finished')
}

function mountsBundle({ spec }: Deployment): boolean {
  return spec.template.spec.volumes?.some((volume) => textAt(volume, 'configMap', 'name') === BUNDLE_CONFIGMAP) === true
}

/** Notices quote the cluster's objects. */
function shown(plans: readonly ClusterPlan[]): ClusterPlan {
  const { steps, notices } = joinPlans(plans)
  return { steps, notices: notices.map((notice) => notice.split('\n').map(printable).join('\n')) }
}
