import type { ClusterFolder } from '../cluster/folder.js'
import type { KubeNode } from '../kube/nodes.js'

/**
 * Each recorded node's Node. Inventories often know a node by an alias or its full name, so failing the name it is the
 * one Node, not recorded itself, whose InternalIP is where the target leads.
 */
export function matchNodes(folder: ClusterFolder, nodes: ReadonlyMap<string, KubeNode>): Map<string, KubeNode> {
  const byAddress = new Map<string | undefined, KubeNode | undefined>()
  for (const node of nodes.values()) {
    if (node.internalIp && !folder.find(node.name))
      byAddress.set(node.internalIp, byAddress.has(node.internalIp) ? undefined : node)
  }
  const matches = new Map<string, KubeNode>()
  for (const { name, target } of folder.nodes) {
    const node = nodes.get(name) ?? byAddress.get(target) ?? byAddress.get(folder.memory.get(name).address)
    if (node) matches.set(name, node)
  }
  return matches
}
