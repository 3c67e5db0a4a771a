// The table of "kubectl get nodes", plain or with -o wide. No cell before OS-IMAGE holds a space.
import { isAddress, normalizeName, parseName } from '../../../lib/x509/names.js'
import { GET_NODES_HINT, KubeNodes } from './kube-nodes.js'
import { statementsOf } from './lines.js'
import { atPlace, type Inventory, refusal } from './model.js'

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
