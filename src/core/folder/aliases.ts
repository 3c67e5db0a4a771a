import type { NodeSpec } from './model.js'

/** A recorded node's target, and the address at which it was last reached. */
export type AddressesOf = (node: NodeSpec) => string[]

/**
 * The recorded node that a Node of an unknown name is, by the Node's name: an inventory may have used an alias.
 * An InternalIP is a claim, so it counts only where no other Node, and no other recorded node, contests it.
 */
export function findAliases(
  recorded: readonly NodeSpec[],
  nodes: readonly { name: string; internalIp?: string | undefined }[],
  addressesOf: AddressesOf,
): Map<string, NodeSpec> {
  const known = new Set(recorded.map(({ name }) => name))
  const strangers = nodes.filter(({ name, internalIp }) => internalIp && !known.has(name))
  if (strangers.length === 0) return new Map()
  const owners = soleValues(recorded.flatMap((node) => addressesOf(node).map((address) => [address, node] as const)))
  const named = new Set(nodes.map(({ name }) => name))
  const claims = strangers.flatMap(({ name, internalIp }) => {
    const owner = owners.get(internalIp ?? '')
    return owner && !named.has(owner.name) ? [[owner, name] as const] : []
  })
  return new Map([...soleValues(claims)].map(([owner, name]) => [name, owner]))
}

/** Without the keys that have several different values. */
function soleValues<K, V>(pairs: readonly (readonly [K, V])[]): Map<K, V> {
  const sole = new Map(pairs)
  for (const [key, value] of pairs) if (sole.get(key) !== value) sole.delete(key)
  return sole
}
