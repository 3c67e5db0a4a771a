import { type KubeNode, readNode } from '../../../lib/kube/nodes.js'
import { isMapping } from './data.js'
import { NodeSet } from './merge.js'
import { at, type Fields, type Inventory, refusal, refuseTooManyHosts, type SourceLocation } from './model.js'

const GET_NODES = 'Give the output of: kubectl get nodes -o json'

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
      // The items of the API server's lists have no kind, and those of a PodList must not pass for Nodes.
      if (kind === undefined && isMapping(metadata) && 'namespace' in metadata)
        throw refusal(place, 'an item has a namespace, so it is no Node', GET_NODES)
      const node = at(place, () => readNode(object))
      this.add(node, place)
      return
    }
    if (kind !== 'List' && kind !== 'NodeList') throw refusal(place, 'this is not a list of Nodes', GET_NODES)
    if (isMapping(metadata) && metadata.continue)
      throw refusal(place, 'this is one page of a longer list of Nodes', GET_NODES)
    for (const item of Array.isArray(items) ? items : []) if (item !== null) this.addObject(item, place)
  }

  inventory(): Inventory {
    // Where no Node has the label, as in a list of some workers, its absence says nothing.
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
