import type { KubeNode } from '../../../lib/kube/nodes.js'
import { inDomain, isAddress } from '../../../lib/x509/names.js'

/** A node's name in a cloud's private zone, such as web-1.c.shop.internal. No public name ends in .internal. */
const IN_PRIVATE_ZONE = /^[^.]+\.(.+\.internal)$/

/**
 * The suffixes that hold the DNS names which these Nodes list besides their own names, as a cloud provider adds them.
 * What `allowed` holds is left out. The names in `single` are allowed without the rest of their domain.
 */
export function defaultDnsSuffixes(
  nodes: readonly Pick<KubeNode, 'name' | 'addresses'>[],
  allowed: readonly string[] = [],
) {
  const zones = new Set<string>()
  const single = new Set<string>()
  const isNew = (name: string): boolean => !isAddress(name) && !allowed.some((suffix) => inDomain(name, suffix))
  for (const { name, addresses } of nodes) {
    const ownLabel = firstLabel(name)
    for (const listed of addresses.filter((each) => each !== name && isNew(each))) {
      const zone = IN_PRIVATE_ZONE.exec(listed)?.[1]
      if (zone) zones.add(zone)
      // A suffix covers its subdomains too, so a node that lists "com" or "example.com" must not be given it.
      else if (firstLabel(listed) === ownLabel || listed.split('.').length > 2) single.add(listed)
    }
  }
  return { suffixes: [...zones, ...single].sort(), single: [...single] }
}

const firstLabel = (name: string): string => name.replace(/\..*/, '')
