import type { KubeOptions } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import type { DirectKubeletProbe } from '../../core/context/direct-probe.js'
import type { NodeConnections } from '../../core/context/node-connections.js'
import { hasLogin, managerOf } from '../../core/folder/managers.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { certificateManagerOf, repairHintFor } from '../../core/managers/certificate-manager.js'
import { KubeletProbe } from '../../core/node/probe.js'
import type { Progress } from '../../core/rollout/result.js'
import { KubeClient } from '../../lib/kube/client.js'
import { loadKubeconfig } from '../../lib/kube/kubeconfig.js'
import { Audit, type Finding, type Note } from './audit.js'
import { checkApiServerAccepts, checkClients, checkTrustInKubeletCa } from './clients.js'
import { type CertificateFile, checkControlPlaneFiles } from './control-plane-files.js'
import { checkInventory, checkPin, matchNodes } from './inventory.js'
import { listKubeletEndpoints } from './kubelet-endpoints.js'
import { type KubeletLogins, probeKubelets } from './kubelet-probe.js'
import { judgeKubelets, type Kubelet } from './kubelet-verdicts.js'
import { checkLoadedBundles } from './loaded-bundles.js'
import { checkProxyDrift } from './proxy-drift.js'
import { checkRenewal } from './renewal.js'
import { checkSecrets } from './secrets.js'
import { checkSigner } from './signer.js'
import { findTrustAnchors, type TrustAnchors } from './trust-anchors.js'
import { checkUnreachedKubelets } from './unreached-kubelets.js'

export interface Diagnosis {
  judgedAgainst: TrustAnchors['source']
  nodes: Kubelet[]
  /** How many kubelets showed a certificate. */
  examined: number
  files: CertificateFile[]
  findings: Finding[]
  notes: Note[]
}

/** The folder's entries, by the name of their Node. */
type Entries = ReadonlyMap<string, NodeSpec>

/** Changes nothing. `context` is given only in a cluster folder. */
export async function doctor(
  kube: KubeOptions,
  progress: Progress,
  directProbe: DirectKubeletProbe,
  context?: Context,
): Promise<Diagnosis> {
  const client = new KubeClient(await loadKubeconfig(kube), kube.timeoutMs)
  const audit = new Audit()
  try {
    const endpoints = await listKubeletEndpoints(client)
    const isOwnCluster = context !== undefined && (await checkPin(audit, client, context, kube))
    const entries: Entries = isOwnCluster ? matchNodes(context.folder, endpoints) : new Map()
    const anchors = await findTrustAnchors(audit, client, context?.cas)
    const clients = await checkClients(audit, client, endpoints)
    await checkRenewal(audit, client, context?.folder.nodes ?? [])

    const addressTypes = clients.map((each) => each.addressTypes)
    const logins = context && loginsTo(entries, context.connections)
    const handshakes = await probeKubelets(endpoints, { addressTypes, directProbe, progress, logins })
    await checkUnreachedKubelets(audit, client, handshakes, kube.timeoutMs)
    const managerFix = (name: string): string | undefined => {
      const spec = entries.get(name)
      const manager = spec && certificateManagerOf(spec)
      return context && manager && repairHintFor(manager, context.folder.state.get(spec.name))
    }
    const nodes = judgeKubelets(audit, handshakes, anchors, managerFix).map((verdict) => {
      const spec = entries.get(verdict.name)
      return { ...verdict, managedBy: spec && managerOf(spec) }
    })
    const servedBySigner = await checkSigner(audit, client, nodes, context)
    if (isOwnCluster) checkInventory(audit, context, endpoints, entries, servedBySigner)
    if (nodes.some(({ served }) => served?.signer === 'kubelet-ca')) checkTrustInKubeletCa(audit, clients, anchors)
    const valid = nodes.find(({ status }) => status === 'ok')
    if (valid) await checkApiServerAccepts(audit, client, valid.name)

    const labelled = new Set(endpoints.filter(({ node }) => node?.controlPlane).map(({ name }) => entries.get(name)))
    const files = await checkFolder(audit, context, kube, labelled)
    const examined = handshakes.filter(({ served }) => served).length
    return { judgedAgainst: anchors.source, nodes, examined, files, findings: audit.findings, notes: audit.notes }
  } finally {
    client.close()
  }
}

function loginsTo(entries: Entries, connections: NodeConnections): KubeletLogins {
  return {
    probe(name) {
      const spec = entries.get(name)
      if (!spec || !hasLogin(spec)) return undefined
      return connections.use(spec, async (node) => new KubeletProbe(node, await node.inspect()).handshake())
    },
    async isProxied(name) {
      const spec = entries.get(name)
      return spec !== undefined && connections.isProxied(spec).catch(() => false)
    },
  }
}

/** The checks that need a cluster folder. `labelled` are the entries whose Nodes have the control plane's label. */
async function checkFolder(
  audit: Audit,
  context: Context | undefined,
  kube: KubeOptions,
  labelled: ReadonlySet<NodeSpec | undefined>,
): Promise<CertificateFile[]> {
  if (!context) {
    audit.note('folder', 'absent', 'no cluster folder, so the inventory and /etc/kubernetes were not checked')
    return []
  }
  const controlPlanes = context.folder.nodes.filter((spec) => spec.role === 'control-plane' || labelled.has(spec))
  const files = await checkControlPlaneFiles(audit, context, controlPlanes)
  checkSecrets(audit, context.folder)
  await checkLoadedBundles(audit, context, controlPlanes)
  await checkProxyDrift(audit, context, kube)
  return files
}
