import { namesOf } from '../../lib/collections.js'
import type { NodeSpec } from './model.js'

/** A recorded node's target, and the address at which it was last reached. */
export type AddressesOf = (node: NodeSpec) => string[]

/**
 * Matches Nodes of unknown names to recorded nodes by address, because an inventory may have used an alias. A Node sets
 * its own InternalIP, so a match counts only if no other Node or recorded node has that address.
 */
export function findAliases(
  recorded: readonly NodeSpec[],
  nodes: readonly { name: string; internalIp?: string | undefined }[],
  addressesOf: AddressesOf,
): Map<string, NodeSpec> {
  const known = new Set(namesOf(recorded))
  const unknown = nodes.filter(({ name, internalIp }) => internalIp && !known.has(name))
  if (unknown.length === 0) return new Map()
  const owners = unambiguousMap(
    recorded.flatMap((node) => addressesOf(node).map((address) => [address, node] as const)),
  )
  const named = new Set(namesOf(nodes))
  const claims = unknown.flatMap(({ name, internalIp }) => {
    const owner = owners.get(internalIp ?? '')
    return owner && !named.has(owner.name) ? [[owner, name] as const] : []
  })
  return new Map([...unambiguousMap(claims)].map(([owner, name]) => [name, owner]))
}

/** A map without the keys that have several different values. */
function unambiguousMap<K, V>(pairs: readonly (readonly [K, V])[]): Map<K, V> {
  const map = new Map(pairs)
  for (const [key, value] of pairs) if (map.get(key) !== value) map.delete(key)
  return map
}
