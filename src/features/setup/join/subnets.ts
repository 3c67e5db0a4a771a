import type { InterfaceAddress } from '../../../core/node/addresses.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import {
  canBeNode,
  contains,
  enclosing,
  formatCidr,
  formatRange,
  mergeRanges,
  parseRange,
  parseRanges,
  privateBlockOf,
  type Range,
} from '../../../lib/net/ranges.js'
import { isAddress } from '../../../lib/x509/names.js'

/** All of it is the node's own word, but for its name and its role. */
export interface NodeAddresses extends Pick<KubeNode, 'name' | 'controlPlane' | 'internalIp' | 'addresses'> {
  interfaces: readonly InterfaceAddress[]
}

/** In host bits: a /16 and a /64. */
const WIDEST = { 32: 16, 128: 64 }
/** A /24 and a /64, for a private address that has no subnet on its interface, as on Google Cloud. */
const ASSUMED = { 32: 8, 128: 64 }

/** The address that clients dial, and the first of the other family. Only these give a subnet. */
export function primaryAddresses({ internalIp, addresses }: NodeAddresses): string[] {
  const all = [internalIp ?? '', ...addresses].filter(isAddress)
  return [all.find((each) => !each.includes(':')), all.find((each) => each.includes(':'))].flatMap((each) => each ?? [])
}

/**
 * The ranges that hold every address of these nodes, and those of their future neighbours. `reserved` are the Service
 * and pod ranges, and what `allowed` holds is left out. The addresses in `single` are allowed without their neighbours.
 */
export function defaultAllowedCidrs(
  nodes: readonly NodeAddresses[],
  reserved: readonly string[],
  allowed: readonly string[] = [],
) {
  const avoided = mergeRanges(parseRanges(reserved))
  const subnets: Range[] = []
  const given = parseRanges(allowed)
  const isCovered = (address: Range): boolean =>
    [given, subnets].some((ranges) => ranges.some((range) => contains(range, address)))
  // Control planes are believed first, and no node can widen a subnet that is known already.
  for (const node of nodes.toSorted((a, b) => +b.controlPlane - +a.controlPlane || a.name.localeCompare(b.name))) {
    for (const text of primaryAddresses(node)) {
      const address = parseRange(text)
      if (!address || !canBeNode(address) || isCovered(address)) continue
      const prefix = node.interfaces.find((each) => each.address === text)?.prefix
      const subnet = widestClearOf([...avoided, ...given, ...subnets], address, hostBitsOf(address, prefix))
      if (subnet.hostBits > 0) subnets.push(subnet)
    }
  }
  const listed = parseRanges([...new Set(nodes.flatMap(({ addresses }) => addresses))])
  const single = listed.filter((address) => canBeNode(address) && !isCovered(address))
  return { cidrs: mergeRanges([...subnets, ...single]).map(formatCidr), single: single.map(formatRange) }
}

function hostBitsOf(address: Range, prefix: number | undefined): number {
  const reported = address.width - (prefix ?? address.width)
  if (reported > 0) return Math.min(reported, WIDEST[address.width])
  // The neighbours of a public address belong to strangers.
  return privateBlockOf(address) ? ASSUMED[address.width] : 0
}

/** The widest range around `address`, of at most `hostBits`, that overlaps none of `others`. At least the address. */
function widestClearOf(others: readonly Range[], address: Range, hostBits: number): Range {
  for (let bits = hostBits; bits > 0; bits--) {
    const range = enclosing(address, bits)
    if (!others.some((other) => contains(other, range) || contains(range, other))) return range
  }
  return address
}
