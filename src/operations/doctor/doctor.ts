import { hasLogin, managerOf } from '../../cluster/managers.js'
import type { Manager, NodeSpec } from '../../cluster/model.js'
import { KubeClient } from '../../kube/client.js'
import { loadKubeconfig } from '../../kube/kubeconfig.js'
import { Probe, type Sighting } from '../../node/probe.js'
import type { KubeOptions } from '../kubernetes.js'
import type { Outside } from '../managed/outside.js'
import { remedyOf, stewardOf } from '../managed/steward.js'
import type { Progress } from '../result.js'
import type { Run } from '../run.js'
import { checkApiServerProxy } from './api-server-proxy.js'
import { Audit, type Finding, type Note } from './audit.js'
import { checkApiServers, checkEndToEnd, checkMetricsServer, checkTrustInKubeletCa } from './clients.js'
import { type CertificateFile, checkControlPlanes } from './control-planes.js'
import { listEndpoints } from './endpoints.js'
import { checkInventory, checkPin, matchNodes } from './inventory.js'
import { examineKubelets } from './kubelets.js'
import { checkLoadedBundles } from './loaded-bundles.js'
import { checkProxyDrift } from './proxy-drift.js'
import { checkRenewal } from './renewal.js'
import { noteSecondHand } from './second-hand.js'
import { checkSecrets } from './secrets.js'
import { checkSigner } from './signer.js'
import { type Anchors, findAnchors } from './signers.js'
import { judgeKubelets, type KubeletVerdict } from './verdicts.js'

export interface Diagnosis {
  judgedAgainst: Anchors['source']
  /** `managedBy` is there for a Node that the folder has. */
  nodes: (KubeletVerdict & { managedBy: Manager | undefined })[]
  /** How many kubelets showed a certificate. */
  examined: number
  files: CertificateFile[]
  findings: Finding[]
  notes: Note[]
}

/** Reads, and changes nothing. `run` is there only where a cluster folder is. */
export async function doctor(kube: KubeOptions, progress: Progress, outside: Outside, run?: Run): Promise<Diagnosis> {
  const { timeoutMs } = kube
  const client = new KubeClient(await loadKubeconfig(kube), timeoutMs)
  const audit = new Audit()
  try {
    const endpoints = await listEndpoints(client)
    const entries = run && (await checkPin(audit, client, run, kube)) ? matchNodes(run, endpoints) : undefined
    const anchors = await findAnchors(audit, client, run?.cas)
    const clients = [...(await checkApiServers(audit, client)), ...(await checkMetricsServer(audit, client))]
    await checkApiServerProxy(audit, client, endpoints)
    await checkRenewal(audit, client, run?.folder.nodes ?? [])

    const detour = (name: string): Promise<Sighting> | undefined => {
      const spec = entries?.get(name)
      return run && spec && hasLogin(spec) ? lookThroughTransport(run, spec) : undefined
    }
    const preferences = clients.map(({ preference }) => preference)
    const prefersDetour = async (name: string): Promise<boolean> => {
      const spec = entries?.get(name)
      return run && spec ? run.isProxied(spec).catch(() => false) : false
    }
    const looks = await examineKubelets(endpoints, { preferences, outside, progress, detour, prefersDetour })
    await noteSecondHand(audit, client, looks, timeoutMs)
    const ownFix = (name: string): string | undefined => {
      const spec = entries?.get(name)
      const steward = spec && stewardOf(spec)
      return run && steward && remedyOf(steward, run.folder.memory.get(spec.name))
    }
    const nodes = judgeKubelets(audit, looks, anchors, new Date(), ownFix).map((verdict) => {
      const spec = entries?.get(verdict.name)
      return { ...verdict, managedBy: spec && managerOf(spec) }
    })
    const signed = await checkSigner(audit, client, nodes, run)
    if (run && entries) checkInventory(audit, run, endpoints, entries, signed)
    if (nodes.some(({ served }) => served?.signer === 'kubelet-ca')) checkTrustInKubeletCa(audit, clients, anchors)
    const sound = nodes.find(({ status }) => status === 'ok')
    if (sound) await checkEndToEnd(audit, client, sound.name)

    const labelled = new Set(endpoints.filter(({ node }) => node?.controlPlane).map(({ name }) => entries?.get(name)))
    const controlPlanes = run?.folder.nodes.filter((spec) => spec.role === 'control-plane' || labelled.has(spec)) ?? []
    const files = run ? await checkControlPlanes(audit, run, controlPlanes, new Date()) : []
    if (run) checkSecrets(audit, run.folder)
    if (run) await checkLoadedBundles(audit, run, controlPlanes)
    if (run) await checkProxyDrift(audit, run, kube)
    if (!run) audit.note('folder', 'absent', 'no cluster folder, so the inventory and /etc/kubernetes were not checked')

    const examined = looks.filter(({ seen }) => seen).length
    return { judgedAgainst: anchors.source, nodes, examined, files, findings: audit.findings, notes: audit.notes }
  } finally {
    client.close()
  }
}

function lookThroughTransport(run: Run, spec: NodeSpec): Promise<Sighting> {
  return run.visit(spec, async (node) => new Probe(node, await node.inspect()).look())
}
