// An import only adds to a node's extra SANs, except that one which the source now gives to another node is removed.

import type { NodeSpec } from '../../../core/folder/model.js'
import { isAddress } from '../../../lib/x509/names.js'
import { type ListedNode, refusal } from './model.js'

/** A Node's addresses are not trusted, so they take no SAN from another node. */
function namesOf({ name, fields, addresses }: ListedNode): string[] {
  return addresses ? [] : [name, ...(fields.target === undefined ? [] : [fields.target]), ...(fields.extraSans ?? [])]
}

const isHeldBy = ({ name, target, extraSans }: NodeSpec, san: string): boolean =>
  san === name || san === target || extraSans.includes(san)

/** The extra SANs that each recorded node gives up. One that several nodes have is shared on purpose, and stays. */
export function findMovedSans(recorded: readonly NodeSpec[], source: readonly ListedNode[]): Map<string, string[]> {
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
