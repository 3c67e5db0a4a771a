import { type KubeNode, readNode } from '../../../lib/kube/nodes.js'
import { isMapping } from './data.js'
import { atPlace, type Fields, type Inventory, refusal, refuseTooManyHosts, type SourceLocation } from './model.js'
import { NodeSet } from './node-set.js'

export const GET_NODES_HINT = 'Give the output of: kubectl get nodes -o json'

/** Gathers Kubernetes Nodes, from kubectl's output or from the API. */
export class KubeNodes {
  readonly #found: [KubeNode, SourceLocation][] = []

  add(node: KubeNode, place: SourceLocation): void {
    refuseTooManyHosts(this.#found.push([node, place]), place)
  }

  /** A Node, or a list of them. */
  addObject(object: unknown, place: SourceLocation): void {
    const { kind, items, metadata } = isMapping(object) ? object : {}
    if (typeof kind !== 'string' || !kind.endsWith('List')) {
      // Items in the API server's lists have no kind, and those of a PodList must not be taken for Nodes.
      if (kind === undefined && isMapping(metadata) && 'namespace' in metadata)
        throw refusal(place, 'an item has a namespace, so it is not a Node', GET_NODES_HINT)
      const node = atPlace(place, () => readNode(object))
      this.add(node, place)
      return
    }
    if (kind !== 'List' && kind !== 'NodeList') throw refusal(place, 'this is not a list of Nodes', GET_NODES_HINT)
    if (isMapping(metadata) && metadata.continue)
      throw refusal(place, 'this is one page of a longer list of Nodes', GET_NODES_HINT)
    for (const item of Array.isArray(items) ? items : []) if (item !== null) this.addObject(item, place)
  }

  inventory(): Inventory {
    // If no Node has the control-plane label, as in a list of some workers, the roles are unknown.
    const hasRoles = this.#found.some(([node]) => node.controlPlane)
    const nodes = new NodeSet()
    const passedOver: Inventory['passedOver'] = []
    for (const [{ name, windows, controlPlane, internalIp, addresses }, place] of this.#found) {
      const fields: Fields = {}
      if (internalIp !== undefined) fields.target = internalIp
      if (hasRoles) fields.role = controlPlane ? 'control-plane' : 'worker'
      if (windows) passedOver.push({ name, reason: 'Windows' })
      else nodes.add({ name, place, fields, addresses })
    }
    return { nodes: nodes.nodes, passedOver, notices: [] }
  }
}
