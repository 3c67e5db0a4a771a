import { includesCa } from '../../core/node/ca-files.js'
import { asCertletError } from '../../lib/errors.js'
import { isCertificateRejected } from '../../lib/kube/cluster.js'
import { nodePath } from '../../lib/kube/nodes.js'
import { CA_FLAG, findMetricsServer, kubeadmFlag, listApiServerPods } from '../trust/index.js'
import { checkApiServerProxy } from './api-server-proxy.js'
import { type Audit, problemFor, TRUST_APPLY } from './audit.js'
import { type AddressTypes, addressTypesOf, type KubeletEndpoint, USUAL_ORDER } from './kubelet-probe.js'
import type { Kubelet, TrustAnchors } from './kubelet-verdicts.js'

/** A program that dials kubelets. */
interface KubeletClient {
  name: string
  addressTypes: AddressTypes
  /** It verifies them, but only with the cluster's CA. */
  clusterCaOnly: boolean
}

/** Whether the API servers and metrics-server verify kubelets, now and after an upgrade. */
export async function checkClients(audit: Audit, kubelets: readonly KubeletEndpoint[]): Promise<KubeletClient[]> {
  const what = 'whether the API server verifies kubelets'
  const pods = await audit.attempt('api-server', what, listApiServerPods(audit.client))
  if (pods?.length === 0)
    audit.note('api-server', 'unchecked', `${what} could not be checked: it shows no pod, as on a managed cluster`)
  const clients: KubeletClient[] = []
  for (const pod of pods ?? []) {
    const { node, caFile, commandLine, clusterCaOnly } = pod
    if (caFile) audit.note('api-server', 'ok', 'API servers verify kubelets', node, caFile)
    else audit.report('api-server-insecure', node)
    await checkApiServerProxy(audit, pod, kubelets)
    clients.push({ name: `kube-apiserver-${node}`, addressTypes: addressTypesOf(commandLine), clusterCaOnly })
  }
  if (clients.length === 0) clients.push({ name: 'the API server', addressTypes: USUAL_ORDER, clusterCaOnly: false })
  await audit.attempt('upgrade', 'what an upgrade keeps', checkUpgrade(audit))
  const metrics = await audit.attempt('metrics-server', 'metrics-server', checkMetricsServer(audit))
  return metrics ? [...clients, metrics] : clients
}

async function checkUpgrade(audit: Audit): Promise<void> {
  const flag = await kubeadmFlag(audit.client)
  if (!flag) return audit.note('upgrade', 'absent', 'there is no kubeadm-config to say what an upgrade keeps')
  if (flag.value) audit.note('upgrade', 'ok', `kubeadm upgrade keeps --${CA_FLAG}`)
  else audit.report(problemFor('upgrade-drops-verification', fixFor(flag.manager)))
  // Any other file is the operator's, and may reach new control planes by their own means.
  if (flag.lacksVolume && flag.value?.endsWith('/kubelet-ca.crt'))
    audit.report(problemFor('control-plane-join-hangs', fixFor(flag.manager)))
}

async function checkMetricsServer(audit: Audit): Promise<KubeletClient | undefined> {
  const server = await findMetricsServer(audit.client)
  if (!server) return void audit.note('metrics-server', 'absent', 'there is no metrics-server')
  const { namespace, name, insecure, caFile, manager, commandLine } = server
  if (insecure) audit.report(problemFor('metrics-server-insecure', fixFor(manager)), `${namespace}/${name}`)
  else audit.note('metrics-server', 'ok', 'metrics-server verifies kubelets', `${namespace}/${name}`, caFile)
  return { name, addressTypes: addressTypesOf(commandLine), clusterCaOnly: !insecure && !caFile }
}

/** Whether the clients accept what the kubelets serve. */
export async function checkClientsAccept(
  audit: Audit,
  clients: readonly KubeletClient[],
  kubelets: readonly Kubelet[],
  { kubeletCas, clusterCas }: TrustAnchors,
): Promise<void> {
  const usesKubeletCa = kubelets.some(({ signer }) => signer === 'kubelet-ca')
  if (usesKubeletCa && !kubeletCas.some((ca) => includesCa(clusterCas, ca)))
    for (const { name, clusterCaOnly } of clients) if (clusterCaOnly) audit.report('client-lacks-kubelet-ca', name)
  // The flag does not say which CAs an API server has loaded, so ask it for a kubelet whose certificate is valid.
  const valid = kubelets.find(({ status }) => status === 'ok')
  if (!valid) return
  const failure = await audit.client.get(`${nodePath(valid.name)}/proxy/healthz`).then(() => undefined, asCertletError)
  if (failure && isCertificateRejected(failure)) audit.report('api-server-rejects-kubelet', valid.name, failure.message)
}

/** An edit of what another tool manages would be reverted. */
function fixFor(manager: string | undefined): string | undefined {
  return manager && `${TRUST_APPLY}, and give ${manager} the settings that it prints`
}
