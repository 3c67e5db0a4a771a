import { isNamed, type KubeOptions, refuseOtherCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { findAliases } from '../../core/folder/aliases.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import { whyCannotRenew } from '../../core/managers/cannot-renew.js'
import { neverHadCertificate } from '../../core/managers/certificate-manager.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import type { Audit } from './audit.js'
import { problemFor } from './findings.js'
import type { KubeletEndpoint } from './kubelet-endpoints.js'
import type { Kubelet } from './kubelet-verdicts.js'
/** Whether the folder may be compared with this cluster. Throws only if its pin shows that this is another cluster. */
export async function checkPin(audit: Audit, context: Context, kube: KubeOptions): Promise<boolean> {
  const pinned = readClusterRecord(context.folder.dir)
  const what = "whether this is the folder's cluster"
  if (pinned) {
    const uid = await audit.attempt('pin', what, clusterUid(audit.client, {}))
    if (uid !== undefined) refuseOtherCluster(pinned, uid, audit.client)
    return true
  }
  if (isNamed(kube) || context.folder.nodes.length === 0) return true
  const proven = await audit.attempt('pin', `${what}, which --context would say,`, context.cluster.connect())
  context.cluster.close()
  return proven !== undefined
}

/** Gives each endpoint the folder's entry for its Node, found by name or else by address. */
export function attachEntries(endpoints: readonly KubeletEndpoint[], folder: ClusterFolder): void {
  const nodes = endpoints.flatMap(({ node }) => node ?? [])
  const aliases = findAliases(folder.nodes, nodes, (spec) => folder.addressesOf(spec))
  for (const endpoint of endpoints) {
    const { node } = endpoint
    endpoint.spec = node && (folder.find(node.name) ?? aliases.get(node.name))
  }
}

/** Compares the folder with the cluster. A Node that a signer serves, such as an autoscaled one, need not be recorded. */
export function checkInventory(audit: Audit, context: Context, kubelets: Kubelet[], bySigner: Set<Kubelet>): void {
  const { folder } = context
  const present = new Set(kubelets.map(({ spec }) => spec))
  const absent = folder.nodes.filter((spec) => !present.has(spec))
  const unrecorded = kubelets.filter(({ node, spec }) => node && !node.windows && !spec)
  for (const kubelet of unrecorded) {
    if (!bySigner.has(kubelet)) audit.report('node-not-recorded', kubelet.name)
    else audit.note('inventory', 'ok', 'the signer serves Nodes that this folder lacks', kubelet.name)
  }
  for (const spec of absent) {
    if (!neverHadCertificate(spec, folder.state.get(spec.name))) audit.report('node-not-in-cluster', spec.name)
    else audit.note('inventory', 'advice', 'nodes have yet to enroll and join', spec.name)
  }
  for (const { name, spec } of kubelets) {
    const obstacle = spec && whyCannotRenew(context, spec, name)
    if (obstacle) audit.report(problemFor('cannot-renew', obstacle.remedy), spec.name, obstacle.detail)
  }
  if (unrecorded.length + absent.length === 0)
    audit.note('inventory', 'ok', 'the folder and the cluster have the same nodes')
}
