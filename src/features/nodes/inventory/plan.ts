// Plans what an inventory changes in the recorded nodes. Reads and writes no file.
import { isAbsolute, relative } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { type AddressesOf, findAliases } from '../../../core/folder/aliases.js'
import { checkNode, NODE_KEYS } from '../../../core/folder/config/schema.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { atPlace, type Fields, type Inventory, type ListedNode } from './model.js'
import { findMovedSans } from './moved-sans.js'
import { sharedLogins } from './shared-login.js'

export interface PlannedNode {
  node: NodeSpec
  listed: ListedNode
  before: NodeSpec | undefined
  changes: { field: keyof NodeSpec; from: unknown; to: unknown }[]
}

export interface ImportPlan {
  planned: PlannedNode[]
  passedOver: Inventory['passedOver']
  /** Recorded nodes that the source lacks, or says are not nodes. */
  absent: NodeSpec[]
}

export function planImport(
  recorded: readonly NodeSpec[],
  source: Inventory,
  defaults: Fields,
  dir: string,
  addressesOf: AddressesOf,
  prune = false,
): ImportPlan {
  const claims = source.nodes.map(({ name, addresses, fields }) => ({ name, internalIp: addresses && fields.target }))
  const aliases = findAliases(recorded, [...claims, ...source.passedOver], addressesOf)
  const known = new Map(recorded.map((node) => [node.name, node]))
  const passedOver = source.passedOver.map(({ name, reason }) => ({ name, reason }))
  const listedNames = new Set(source.nodes.map(({ name }) => name))
  const moved = findMovedSans(prune ? recorded.filter(({ name }) => listedNames.has(name)) : recorded, source.nodes)
  const logins = sharedLogins(recorded)
  const planned: PlannedNode[] = []
  for (const listed of source.nodes) {
    const before = known.get(listed.name) ?? aliases.get(listed.name)
    if (!before && listed.addresses && listed.fields.target === undefined) {
      passedOver.push({ name: listed.name, reason: 'no InternalIP yet' })
      continue
    }
    const inherited = !before && listed.addresses ? logins[listed.fields.role ?? 'worker'] : undefined
    const entry = entryOf(listed, before, { ...inherited, ...defaults }, dir)
    entry.extraSans = entry.extraSans.filter((san) => !moved.get(entry.name)?.includes(san))
    const node = atPlace(listed.place, () => checkNode(entry))
    const changed = NODE_KEYS.filter((field) => before && !isDeepStrictEqual(before[field], node[field]))
    const changes = changed.map((field) => ({ field, from: before?.[field] ?? null, to: node[field] ?? null }))
    planned.push({ node, listed, before, changes })
  }
  const staying = [...planned.map(({ node }) => node), ...source.passedOver.filter(({ mayBeNode }) => mayBeNode)]
  const named = new Set(staying.map(({ name }) => name))
  return { planned, passedOver, absent: recorded.filter(({ name }) => !named.has(name)) }
}

/** The source's values come first, then the recorded entry's, then the flags'. */
function entryOf(listed: ListedNode, before: NodeSpec | undefined, defaults: Fields, dir: string): NodeSpec {
  const { name, fields, addresses } = listed
  const node: NodeSpec = { name, target: name, role: 'worker', via: 'ssh', extraSans: [], ...before, ...fields }
  node.extraSans = [...new Set([...(before?.extraSans ?? []), ...node.extraSans])]
  // A kubelet sets its Node's addresses, so it could direct certlet, and the CA key, to another machine.
  if (addresses && before) node.target = before.target
  if (fields.identity !== undefined) node.identity = fromFolder(fields.identity, dir)
  if (node.via === 'local') return node

  const filled: NodeSpec = { ...defaults, ...node, via: node.via === 'ssh' ? (defaults.via ?? 'ssh') : node.via }
  // These two would override the user and port in a "bastion" that the source gave.
  if (filled.bastion === undefined || fields.bastion?.includes('@')) delete filled.bastionUser
  if (filled.bastion === undefined || /^(?:[^:]*|.*\]):\d+$/.test(fields.bastion ?? '')) delete filled.bastionPort
  return filled
}

/** A key inside the cluster folder gets a relative path, so that the entry also works in a clone. */
function fromFolder(path: string, dir: string): string {
  const inside = isAbsolute(path) ? relative(dir, path) : path
  return inside === '' || inside.startsWith('..') ? path : inside
}
