import { type KubeNode, readNode } from '../../../lib/kube/nodes.js'
import { isAddress, normalizeName, parseName } from '../../../lib/x509/names.js'
import {
  atPlace,
  type Fields,
  type Inventory,
  NodeSet,
  refusal,
  refuseTooManyHosts,
  type SourceLocation,
} from './model.js'
import { statementsOf } from './source.js'
import { isMapping } from './yaml.js'

const GET_NODES_HINT = 'Give the output of: kubectl get nodes -o json'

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
    return nodes.inventory({ passedOver })
  }
}

/** The table of "kubectl get nodes", plain or with -o wide. No cell before OS-IMAGE holds a space. */
const HEADER = /^NAME\s+STATUS\s+ROLES\s+AGE\s+VERSION(\s+INTERNAL-IP\s+EXTERNAL-IP)?(?:\s|$)/
const ROW = /^(\S+)\s+(?:Ready|NotReady|Unknown)(?:,\w+)*\s+(\S+)\s+\S+\s+v\d\S*(?:\s+(.*))?$/
/** A shell's prompt or the command, copied along with the table. */
const PROMPT = /(?:^|\s)(?:kubectl|oc|k)\s.*\bget\s|[$#%]$/

export function isKubectlTable(text: string, file: string): boolean {
  // Only the start is checked, because a line of another format may exceed this one's limits.
  for (const [statement] of statementsOf(text.slice(0, 8192), file))
    if (!PROMPT.test(statement)) return HEADER.test(statement) || ROW.test(statement)
  return false
}

export function readKubectlTable(text: string, file: string): Inventory {
  const found = new KubeNodes()
  let wide: boolean | undefined
  for (const [statement, place] of statementsOf(text, file)) {
    const header = HEADER.exec(statement)
    if (header) wide = header[1] !== undefined
    const [, name, roles = '', rest = ''] = ROW.exec(statement) ?? []
    if (header || (name === undefined && PROMPT.test(statement))) continue
    const cells = rest.split(/\s+/, 2)
    const hasAddresses = cells.length === 2 && cells.every((cell) => cell === '<none>' || isAddress(cell))
    wide ??= hasAddresses
    if (name === undefined || (wide && !hasAddresses))
      throw refusal(place, "this is not a complete row of kubectl's table", GET_NODES_HINT)
    const [internalIp, externalIp] = wide ? cells.map((cell) => normalizeName(cell)) : []
    const node = {
      name: atPlace(place, () => parseName(name, 'the Node name')),
      controlPlane: roles.split(',').some((role) => role === 'control-plane' || role === 'master'),
      windows: /\bWindows\b|kubernetes\.io\/os=windows/.test(rest),
      internalIp,
      addresses: [...new Set([internalIp, externalIp].filter((address) => address !== undefined))],
    }
    found.add(node, place)
  }
  const inventory = found.inventory()
  // The plain table has no addresses, so its Nodes are reached by name.
  return wide ? inventory : { ...inventory, nodes: inventory.nodes.map(({ addresses: _, ...node }) => node) }
}
