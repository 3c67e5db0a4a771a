import { isNamed, type KubeOptions, refuseOtherCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { findAliases } from '../../core/folder/aliases.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import type { NodeSpec } from '../../core/folder/model.js'
import { whyCannotRenew } from '../../core/managers/cannot-renew.js'
import { neverHadCertificate } from '../../core/managers/certificate-manager.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import type { Audit } from './audit.js'
import type { KubeletEndpoint } from './kubelet-endpoints.js'

const NOT_RECORDED = {
  code: 'node-not-recorded',
  message: 'the cluster has Nodes that this folder lacks',
  fix: 'certlet node import --from-cluster',
}
const CANNOT_RENEW = { code: 'cannot-renew', message: 'nodes will not be renewed by their agent or the signer' }
const NOT_IN_CLUSTER = {
  code: 'node-not-in-cluster',
  message: 'this folder has nodes that the cluster lacks',
  fix: 'unless it has yet to join: certlet node remove NAME',
}

/** Whether the folder may be compared with this cluster. Throws only if its pin shows that this is another cluster. */
export async function checkPin(
  audit: Audit,
  client: KubeClient,
  context: Context,
  kube: KubeOptions,
): Promise<boolean> {
  const pinned = readClusterRecord(context.folder.dir)
  const what = "whether this is the folder's cluster"
  if (!pinned) {
    if (isNamed(kube) || context.folder.nodes.length === 0) return true
    const proven = await audit.attempt('pin', `${what}, which --context would say,`, () => context.cluster.connect())
    context.cluster.close()
    return proven !== undefined
  }
  const uid = await audit.attempt('pin', what, () => clusterUid(client, {}))
  if (uid) refuseOtherCluster(pinned, uid.value, client)
  return true
}

/** Each Node's entry, by the Node's name. */
export function matchNodes(folder: ClusterFolder, endpoints: readonly KubeletEndpoint[]): Map<string, NodeSpec> {
  const nodes = endpoints.flatMap(({ node }) => node ?? [])
  const entries = findAliases(folder.nodes, nodes, (spec) => folder.addressesOf(spec))
  for (const { name } of nodes) {
    const spec = folder.find(name)
    if (spec) entries.set(name, spec)
  }
  return entries
}

/** Compares the folder with the cluster. A Node that a signer serves, such as an autoscaled one, need not be recorded. */
export function checkInventory(
  audit: Audit,
  context: Context,
  endpoints: readonly KubeletEndpoint[],
  entries: ReadonlyMap<string, NodeSpec>,
  servedBySigner: ReadonlySet<string>,
): void {
  const nodes = endpoints.flatMap(({ node }) => node ?? [])
  const present = new Set(entries.values())
  const absent = context.folder.nodes.filter((spec) => !present.has(spec))
  const unknown = nodes.filter(({ name, windows }) => !windows && !entries.has(name))
  for (const { name } of unknown) {
    if (servedBySigner.has(name)) audit.note('inventory', 'ok', 'the signer serves Nodes that this folder lacks', name)
    else audit.report(NOT_RECORDED, name)
  }
  for (const spec of absent) {
    if (neverHadCertificate(spec, context.folder.state.get(spec.name)))
      audit.note('inventory', 'advice', 'nodes have yet to enroll and join', spec.name)
    else audit.report(NOT_IN_CLUSTER, spec.name)
  }
  for (const [nodeName, spec] of entries) {
    const obstacle = whyCannotRenew(context, spec, nodeName)
    if (obstacle) audit.report({ ...CANNOT_RENEW, fix: obstacle.remedy }, spec.name, obstacle.detail)
  }
  if (unknown.length + absent.length === 0)
    audit.note('inventory', 'ok', 'the folder and the cluster have the same nodes')
}
