// What the signer grants a Node that joins later: the subnets and private DNS domains of the existing nodes.
import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { messageOf } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import { inRange, isAddress } from '../../../lib/x509/names.js'
import { findNetworks } from '../../proxy/index.js'
import { defaultDnsSuffixes } from './dns-suffixes.js'
import { defaultAllowedCidrs, type NodeAddresses, primaryAddresses } from './subnets.js'

export interface AllowedNames {
  allowCidrs: string[]
  dnsSuffixes: string[]
}

/**
 * Adds to `given` what the Nodes need besides. It logs in only to nodes that are outside the subnets known so far,
 * control planes first. `notices` say what a new node will be denied, although an existing one has its like.
 */
export async function findAllowedNames(
  context: Context,
  api: ClusterApi,
  specs: readonly NodeSpec[],
  given: AllowedNames,
): Promise<AllowedNames & { notices: string[] }> {
  const { serviceRanges, podRanges, podShares } = await findNetworks(context.folder, api, false)
  const reserved = [...serviceRanges, ...podRanges, ...podShares]
  const kubeNodes = [...api.nodes.values()].filter(({ windows }) => !windows)
  const nodes = kubeNodes.map((node): NodeAddresses => ({ ...node, interfaces: [] }))
  const logins = new Map(specs.filter(hasLogin).map((spec) => [context.cluster.node(spec.name)?.name, spec]))

  async function readInterfaces(node: NodeAddresses): Promise<void> {
    const spec = logins.get(node.name)
    if (!spec) return
    try {
      node.interfaces = (await context.connections.use(spec, (remote) => remote.inspect())).addresses
    } catch (error) {
      context.progress.warn(`the subnet of ${node.name} could not be read, and may be wider: ${messageOf(error)}`)
    }
  }

  const read: NodeAddresses[] = []
  for (const controlPlane of [true, false]) {
    const known = [...given.allowCidrs, ...defaultAllowedCidrs(read, reserved, given.allowCidrs).cidrs]
    const isKnown = (address: string): boolean => known.some((cidr) => inRange(address, cidr))
    const group = nodes.filter((node) => node.controlPlane === controlPlane)
    const outside = group.filter((node) => !primaryAddresses(node).every(isKnown))
    await mapNodes(context.progress, outside, readInterfaces)
    read.push(...group)
  }

  const addresses = defaultAllowedCidrs(nodes, reserved, given.allowCidrs)
  const names = defaultDnsSuffixes(kubeNodes, given.dnsSuffixes)
  return {
    allowCidrs: [...given.allowCidrs, ...addresses.cidrs],
    dnsSuffixes: [...given.dnsSuffixes, ...names.suffixes],
    notices: noticesFor([...addresses.single, ...names.single]),
  }
}

/** Once a signer runs, only a flag allows more. Otherwise a stolen node would get whatever it lists at the next run. */
export function onlyGiven(given: AllowedNames, found: AllowedNames): AllowedNames & { notices: string[] } {
  const flagsFor = (key: keyof AllowedNames, flag: string): string[] =>
    found[key].filter((each) => !given[key].includes(each)).map((each) => `${flag} ${each}`)
  const flags = [...flagsFor('allowCidrs', '--allow-cidr'), ...flagsFor('dnsSuffixes', '--allow-dns-suffix')]
  const notice = `Some Nodes list names that the signer does not allow. If those are their own, add ${listed(flags)}.`
  return { ...given, notices: flags.length > 0 ? [notice] : [] }
}

function noticesFor(single: readonly string[]): string[] {
  const notice = (names: readonly string[], what: string, flag: string): string[] =>
    names.length === 0 ? [] : [`A new Node with ${what} like ${listed(names, 3)} is denied, unless you pass ${flag}.`]
  const dnsNames = single.filter((name) => !isAddress(name))
  return [
    ...notice(single.filter(isAddress), 'an address', '--allow-cidr RANGE'),
    ...notice(dnsNames, 'a DNS name', '--allow-dns-suffix DOMAIN'),
  ]
}
