import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import type { Progress } from '../../core/rollout/result.js'
import { KubeClient } from '../../lib/kube/client.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { Audit } from './audit.js'
import { checkClients, checkClientsAccept } from './clients.js'
import { type CertificateFile, checkControlPlanes } from './control-planes.js'
import { attachEntries, checkInventory, checkPin, checkProxyDrift, checkSecrets } from './inventory.js'
import { checkUnreachedKubelets, listKubeletEndpoints, probeKubelets } from './kubelet-probe.js'
import { findTrustAnchors, judgeKubelets } from './kubelet-verdicts.js'
import { checkRenewal, checkSigner } from './signer.js'

export type Diagnosis = Awaited<ReturnType<typeof doctor>>

/** Changes nothing. `context` is given only in a cluster folder. */
export async function doctor(
  kube: KubeOptions,
  progress: Progress,
  directProbe: DirectKubeletProbe,
  context?: Context,
) {
  const audit = new Audit(new KubeClient(await loadKubeconfig(kube), kube.timeoutMs))
  try {
    const endpoints = await listKubeletEndpoints(audit.client)
    const isOwnCluster = context !== undefined && (await checkPin(audit, context))
    if (isOwnCluster) attachEntries(endpoints, context.folder)
    const anchors = await findTrustAnchors(audit, context?.cas)
    const clients = await checkClients(audit, endpoints)
    await checkRenewal(audit, context?.folder.nodes ?? [])

    const orders = clients.map(({ addressTypes }) => addressTypes)
    const probed = await probeKubelets(endpoints, orders, { directProbe, progress, connections: context?.connections })
    await checkUnreachedKubelets(audit, probed, kube.timeoutMs)
    const nodes = judgeKubelets(audit, probed, anchors, context?.folder)
    const servedBySigner = await checkSigner(audit, nodes, context)
    if (isOwnCluster) checkInventory(audit, context, nodes, servedBySigner)
    await checkClientsAccept(audit, clients, nodes, anchors)

    let files: CertificateFile[] = []
    if (context) {
      files = await checkControlPlanes(audit, context, nodes)
      checkSecrets(audit, context.folder)
      await audit.attempt('proxy', "the nodes' proxy settings", checkProxyDrift(audit, context))
    } else audit.note('folder', 'absent', 'no cluster folder, so the inventory and /etc/kubernetes were not checked')
    // How many kubelets showed a certificate.
    const examined = nodes.filter(({ served }) => served).length
    return { judgedAgainst: anchors.source, nodes, examined, files, findings: audit.findings, notes: audit.notes }
  } finally {
    audit.client.close()
  }
}
