// Plans what an inventory changes in the recorded nodes. Reads and writes no file.
import { isAbsolute, relative } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { type AddressesOf, findAliases } from '../../../core/folder/aliases.js'
import { checkNode, NODE_KEYS, nodeDefaults } from '../../../core/folder/config/schema.js'
import { sharedLogins } from '../../../core/folder/logins.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { isAddress } from '../../../lib/x509/names.js'
import { atPlace, type Fields, type Inventory, type ListedNode, refusal } from './model.js'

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
    const isNewNode = !before && listed.addresses !== undefined
    const inherited = isNewNode ? logins[listed.fields.role ?? 'worker'] : undefined
    const entry = entryOf(listed, before, { ...inherited, ...defaults }, dir)
    if (isNewNode && entry.via === 'pod') {
      // A target goes into the certificate unchecked, and no login would confirm this one.
      entry.target = entry.name
    } else if (isNewNode && listed.fields.target === undefined) {
      passedOver.push({ name: listed.name, reason: 'no InternalIP yet' })
      continue
    }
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
  const node: NodeSpec = { name, ...nodeDefaults(name), ...before, ...fields }
  node.extraSans = [...new Set([...(before?.extraSans ?? []), ...node.extraSans])]
  // A kubelet sets its Node's addresses, so it could direct certlet, and the CA key, to another machine.
  if (addresses && before) node.target = before.target
  if (fields.identity !== undefined) node.identity = fromFolder(fields.identity, dir)
  if (node.via === 'local') return node

  // A pod goes to the Node of the entry's name, which an entry under an alias lacks.
  const keepsVia = node.via !== 'ssh' || (defaults.via === 'pod' && node.name !== name)
  const filled: NodeSpec = { ...defaults, ...node, via: keepsVia ? node.via : (defaults.via ?? 'ssh') }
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

/** A Node's addresses are not trusted, so they take no SAN from another node. */
function namesOf({ name, fields, addresses }: ListedNode): string[] {
  return addresses ? [] : [name, ...(fields.target === undefined ? [] : [fields.target]), ...(fields.extraSans ?? [])]
}

const isHeldBy = ({ name, target, extraSans }: NodeSpec, san: string): boolean =>
  san === name || san === target || extraSans.includes(san)

/**
 * The extra SANs that each recorded node gives up, because the source now gives them to another node. An import removes
 * no others. One that several nodes have is shared on purpose, and stays.
 */
function findMovedSans(recorded: readonly NodeSpec[], source: readonly ListedNode[]): Map<string, string[]> {
  const holders = new Map<string, NodeSpec | undefined>()
  for (const node of recorded) for (const san of node.extraSans) holders.set(san, holders.has(san) ? undefined : node)
  const known = new Map(recorded.map((node) => [node.name, node]))
  const listed = new Map(source.map((node) => [node.name, node]))
  const moved = new Map<string, string[]>()
  for (const node of source) {
    const before = known.get(node.name)
    for (const san of namesOf(node)) {
      const holder = holders.get(san)
      if (!holder || (before && isHeldBy(before, san))) continue
      const now = listed.get(holder.name)
      if (now && !namesOf(now).includes(san)) moved.set(holder.name, [...(moved.get(holder.name) ?? []), san])
      else if (!now && (isAddress(san) || san === node.fields.target)) throw stillHeld(node, san, holder)
    }
  }
  return moved
}

function stillHeld({ name, place }: ListedNode, san: string, holder: NodeSpec): Error {
  const cause = `${name} has ${san}, which is an extra SAN of ${holder.name}, and this source does not list ${holder.name}`
  const hint = `List both nodes, or add --prune if ${holder.name} is gone, or first: certlet node edit ${holder.name} --extra-sans LIST`
  return refusal(place, cause, hint)
}
