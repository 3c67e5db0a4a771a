import { includesCa } from '../../core/node/ca-files.js'
import { messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { ApiServerPod } from '../trust/index.js'
import {
  CA_FLAG,
  commandLineOf,
  findMetricsServer,
  kubeadmFlag,
  listApiServerPods,
  metricsContainer,
} from '../trust/index.js'
import { checkApiServerProxy } from './api-server-proxy.js'
import { type Audit, TRUST_APPLY } from './audit.js'
import { type AddressTypes, addressTypesOf, type KubeletEndpoint, USUAL_ORDER } from './kubelet-endpoints.js'
import type { TrustAnchors } from './trust-anchors.js'

/** A program that dials kubelets. */
interface KubeletClient {
  name: string
  addressTypes: AddressTypes
  /** It verifies them, but only with the cluster's CA. */
  clusterCaOnly: boolean
}

const API_SERVER_INSECURE = {
  code: 'api-server-insecure',
  message: 'API servers do not verify kubelets, so exec and logs go to whoever answers',
  fix: TRUST_APPLY,
}
const METRICS_SERVER_INSECURE = {
  code: 'metrics-server-insecure',
  message: 'metrics-server does not verify kubelets',
  fix: TRUST_APPLY,
}
const UPGRADE_DROPS = {
  code: 'upgrade-drops-verification',
  message: `kubeadm's ClusterConfiguration lacks --${CA_FLAG}, so after an upgrade no API server will verify kubelets`,
  fix: TRUST_APPLY,
}
const JOIN_HANGS = {
  code: 'control-plane-join-hangs',
  message:
    "kubeadm's ClusterConfiguration names the bundle and does not create it, so a new API server would not start",
  fix: TRUST_APPLY,
}

const LACKS_KUBELET_CA = {
  code: 'client-lacks-kubelet-ca',
  message: "clients trust the cluster's CA alone, and so reject the kubelets that the kubelet CA signed",
  fix: TRUST_APPLY,
}

const REJECTS_KUBELET = {
  code: 'api-server-rejects-kubelet',
  message: 'the API server rejects a kubelet whose certificate is valid, so it has loaded another CA',
  fix: TRUST_APPLY,
}

/** Whether the API servers and metrics-server verify kubelets, now and after an upgrade. */
export async function checkClients(
  audit: Audit,
  client: KubeClient,
  kubelets: readonly KubeletEndpoint[],
): Promise<KubeletClient[]> {
  const pods = await checkApiServers(audit, client)
  await checkUpgrade(audit, client)
  const metrics = await checkMetricsServer(audit, client)
  for (const pod of pods) await checkApiServerProxy(audit, client, pod, kubelets)
  const apiServers = pods.map(({ node, commandLine, clusterCaOnly }) => ({
    name: `kube-apiserver-${node}`,
    addressTypes: addressTypesOf(commandLine),
    clusterCaOnly,
  }))
  if (pods.length === 0) apiServers.push({ name: 'the API server', addressTypes: USUAL_ORDER, clusterCaOnly: false })
  return [...apiServers, ...metrics]
}

async function checkApiServers(audit: Audit, client: KubeClient): Promise<ApiServerPod[]> {
  const what = 'whether the API server verifies kubelets'
  const read = await audit.attempt('api-server', what, () => listApiServerPods(client))
  const pods = read?.value ?? []
  if (read && pods.length === 0)
    audit.note('api-server', 'unchecked', `${what} could not be checked: it shows no pod, as on a managed cluster`)
  for (const { node, caFile } of pods) {
    if (caFile) audit.note('api-server', 'ok', 'API servers verify kubelets', node, caFile)
    else audit.report(API_SERVER_INSECURE, node)
  }
  return pods
}

async function checkUpgrade(audit: Audit, client: KubeClient): Promise<void> {
  const flag = (await audit.attempt('upgrade', 'what an upgrade keeps', () => kubeadmFlag(client)))?.value
  if (!flag) return
  if (!flag.present) audit.note('upgrade', 'absent', 'there is no kubeadm-config to say what an upgrade keeps')
  else if (flag.value) audit.note('upgrade', 'ok', `kubeadm upgrade keeps --${CA_FLAG}`)
  else audit.report({ ...UPGRADE_DROPS, fix: fixFor(flag.manager) })
  // Any other file is the operator's, and may reach new control planes by their own means.
  if (flag.present && flag.lacksVolume && flag.value?.endsWith('/kubelet-ca.crt'))
    audit.report({ ...JOIN_HANGS, fix: fixFor(flag.manager) })
}

async function checkMetricsServer(audit: Audit, client: KubeClient): Promise<KubeletClient[]> {
  const read = await audit.attempt('metrics-server', 'metrics-server', () => findMetricsServer(client))
  if (read && !read.value) audit.note('metrics-server', 'absent', 'there is no metrics-server')
  if (!read?.value) return []
  const { namespace, name, insecure, caFile, manager, deployment } = read.value
  if (insecure) audit.report({ ...METRICS_SERVER_INSECURE, fix: fixFor(manager) }, `${namespace}/${name}`)
  else audit.note('metrics-server', 'ok', 'metrics-server verifies kubelets', `${namespace}/${name}`, caFile)
  return [
    {
      name,
      addressTypes: addressTypesOf(commandLineOf(metricsContainer(deployment))),
      clusterCaOnly: !insecure && !caFile,
    },
  ]
}

/** For a cluster in which kubelets serve certificates from the kubelet CA. */
export function checkTrustInKubeletCa(audit: Audit, clients: readonly KubeletClient[], anchors: TrustAnchors): void {
  if (anchors.kubeletCas.some((ca) => includesCa(anchors.clusterCas, ca))) return
  for (const { name, clusterCaOnly } of clients) if (clusterCaOnly) audit.report(LACKS_KUBELET_CA, name)
}

/** The flag does not say which CAs an API server has loaded, so this sends it a request for a kubelet that is valid. */
export async function checkApiServerAccepts(audit: Audit, client: KubeClient, node: string): Promise<void> {
  // Only a TLS error counts. The client also throws if this is forbidden, and on the kubelet's "ok", which is not JSON.
  const answer = await client.get(`/api/v1/nodes/${node}/proxy/healthz`).catch(messageOf)
  if (typeof answer === 'string' && answer.includes('x509')) audit.report(REJECTS_KUBELET, node, answer)
}

/** An edit of what another tool manages would be reverted. */
function fixFor(manager: string | undefined): string {
  return manager ? `${TRUST_APPLY}, and give ${manager} the settings that it prints` : TRUST_APPLY
}
