import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import { hasLogin, managerOf } from '../../core/folder/managers.js'
import type { Manager, NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf, repairHintFor } from '../../core/managers/certificate-manager.js'
import { Probe, type ServedCertificate } from '../../core/node/probe.js'
import type { Progress } from '../../core/rollout/result.js'
import { KubeClient } from '../../lib/kube/client.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { listKubeletEndpoints } from '../trust/index.js'
import { checkApiServerProxy } from './api-server-proxy.js'
import { Audit, type Finding, type Note } from './audit.js'
import { checkApiServers, checkEndToEnd, checkMetricsServer, checkTrustInKubeletCa } from './clients.js'
import { type CertificateFile, checkControlPlanes } from './control-plane-files.js'
import { checkInventory, checkPin, matchNodes } from './inventory.js'
import { probeKubelets } from './kubelet-probe.js'
import { judgeKubelets, type KubeletVerdict } from './kubelet-verdicts.js'
import { checkLoadedBundles } from './loaded-bundles.js'
import { checkProxyDrift } from './proxy-drift.js'
import { checkRenewal } from './renewal.js'
import { checkSecrets } from './secrets.js'
import { checkSigner } from './signer.js'
import { findTrustAnchors, type TrustAnchors } from './trust-anchors.js'
import { checkUnreachedKubelets } from './unreached-kubelets.js'

export interface Diagnosis {
  judgedAgainst: TrustAnchors['source']
  /** `managedBy` is there for a Node that the folder has. */
  nodes: (KubeletVerdict & { managedBy: Manager | undefined })[]
  /** How many kubelets showed a certificate. */
  examined: number
  files: CertificateFile[]
  findings: Finding[]
  notes: Note[]
}

/** Reads, and changes nothing. `run` is there only where a cluster folder is. */
export async function doctor(
  kube: KubeOptions,
  progress: Progress,
  outside: DirectKubeletProbe,
  context?: Context,
): Promise<Diagnosis> {
  const { timeoutMs } = kube
  const client = new KubeClient(await loadKubeconfig(kube), timeoutMs)
  const audit = new Audit()
  try {
    const endpoints = await listKubeletEndpoints(client)
    const entries =
      context && (await checkPin(audit, client, context, kube)) ? matchNodes(context, endpoints) : undefined
    const anchors = await findTrustAnchors(audit, client, context?.cas)
    const clients = [...(await checkApiServers(audit, client)), ...(await checkMetricsServer(audit, client))]
    await checkApiServerProxy(audit, client, endpoints)
    await checkRenewal(audit, client, context?.folder.nodes ?? [])

    const detour = (name: string): Promise<ServedCertificate> | undefined => {
      const spec = entries?.get(name)
      return context && spec && hasLogin(spec) ? lookThroughTransport(context, spec) : undefined
    }
    const preferences = clients.map(({ addressTypes: preference }) => preference)
    const prefersDetour = async (name: string): Promise<boolean> => {
      const spec = entries?.get(name)
      return context && spec ? context.connections.isProxied(spec).catch(() => false) : false
    }
    const looks = await probeKubelets(endpoints, {
      preferences,
      directProbe: outside,
      progress,
      probeByLogin: detour,
      prefersLogin: prefersDetour,
    })
    await checkUnreachedKubelets(audit, client, looks, timeoutMs)
    const ownFix = (name: string): string | undefined => {
      const spec = entries?.get(name)
      const steward = spec && certificateManagerOf(spec)
      return context && steward && repairHintFor(steward, context.folder.state.get(spec.name))
    }
    const nodes = judgeKubelets(audit, looks, anchors, new Date(), ownFix).map((verdict) => {
      const spec = entries?.get(verdict.name)
      return { ...verdict, managedBy: spec && managerOf(spec) }
    })
    const signed = await checkSigner(audit, client, nodes, context)
    if (context && entries) checkInventory(audit, context, endpoints, entries, signed)
    if (nodes.some(({ served }) => served?.signer === 'kubelet-ca')) checkTrustInKubeletCa(audit, clients, anchors)
    const sound = nodes.find(({ status }) => status === 'ok')
    if (sound) await checkEndToEnd(audit, client, sound.name)

    const labelled = new Set(endpoints.filter(({ node }) => node?.controlPlane).map(({ name }) => entries?.get(name)))
    const controlPlanes =
      context?.folder.nodes.filter((spec) => spec.role === 'control-plane' || labelled.has(spec)) ?? []
    const files = context ? await checkControlPlanes(audit, context, controlPlanes, new Date()) : []
    if (context) checkSecrets(audit, context.folder)
    if (context) await checkLoadedBundles(audit, context, controlPlanes)
    if (context) await checkProxyDrift(audit, context, kube)
    if (!context)
      audit.note('folder', 'absent', 'no cluster folder, so the inventory and /etc/kubernetes were not checked')

    const examined = looks.filter(({ served: seen }) => seen).length
    return { judgedAgainst: anchors.source, nodes, examined, files, findings: audit.findings, notes: audit.notes }
  } finally {
    client.close()
  }
}

function lookThroughTransport(context: Context, spec: NodeSpec): Promise<ServedCertificate> {
  return context.connections.use(spec, async (node) => new Probe(node, await node.inspect()).look())
}
