import { CertletError } from '../../errors.js'
import { type KubeNode, readNode } from '../../kube/nodes.js'
import { quoted } from '../../text.js'
import { isAddress, normalizeName, parseName } from '../../x509/names.js'
import { isMapping } from './data.js'
import { NodeSet } from './merge.js'
import { at, type Fields, type Inventory, type Place, refusal, refuseTooManyHosts } from './model.js'

const GET_NODES = 'Give the output of: kubectl get nodes -o json'

/** Gathers Kubernetes Nodes, from kubectl's output or from the API. */
export class KubeNodes {
  readonly #found: [KubeNode, Place][] = []

  add(node: KubeNode, place: Place): void {
    refuseTooManyHosts(this.#found.push([node, place]), place)
  }

  /** A Node, or a list of them. The items of a NodeList have no kind. */
  addObject(object: unknown, place: Place): void {
    const { kind = 'Node', items, metadata } = isMapping(object) ? object : { kind: null }
    if (kind === 'List' || kind === 'NodeList') {
      if (isMapping(metadata) && metadata.continue)
        throw refusal(place, 'this is one page of a longer list of Nodes', GET_NODES)
      for (const item of Array.isArray(items) ? items : []) if (item !== null) this.addObject(item, place)
      return
    }
    if (kind !== 'Node') {
      const what = typeof kind === 'string' ? `a ${quoted(kind)}` : 'an entry'
      throw refusal(place, `${what} stands where a Node should`, GET_NODES)
    }
    if (!isMapping(metadata) || typeof metadata.name !== 'string' || 'namespace' in metadata)
      throw refusal(place, 'an entry is not a Node with a metadata.name', GET_NODES)
    try {
      this.add(readNode(object), place)
    } catch (error) {
      if (!(error instanceof CertletError) || error.code === 'inventory-too-large') throw error
      throw refusal(place, error.message, GET_NODES)
    }
  }

  inventory(): Inventory {
    // Where no Node has the label, as in a list of some workers, its absence says nothing.
    const hasRoles = this.#found.some(([node]) => node.controlPlane)
    const nodes = new NodeSet()
    const passedOver: Inventory['passedOver'] = []
    for (const [node, place] of this.#found) {
      const name = at(place, () => parseName(node.name, 'the Node'))
      if (node.windows) {
        passedOver.push({ name, reason: 'Windows' })
        continue
      }
      const fields: Fields = {}
      const target = normalizeName(node.internalIp ?? '')
      if (target !== undefined && isAddress(target)) fields.target = target
      if (hasRoles) fields.role = node.controlPlane ? 'control-plane' : 'worker'
      const addresses = [...new Set(node.addresses.flatMap((address) => normalizeName(address) ?? []))]
      nodes.add({ name, place, fields, addresses })
    }
    return { nodes: nodes.nodes, passedOver, notices: [] }
  }
}
