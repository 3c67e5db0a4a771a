// What the signer grants a Node that joins later: the subnets and private DNS domains of the existing nodes.
import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { hasLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { listed } from '../../../lib/text.js'
import { inRange, isAddress } from '../../../lib/x509/names.js'
import { findNetworks } from '../../proxy/index.js'
import { defaultDnsSuffixes } from './dns-suffixes.js'
import { defaultAllowedCidrs, type NodeAddresses, primaryAddresses } from './subnets.js'

export interface AllowedNames {
  allowCidrs: string[]
  dnsSuffixes: string[]
  /** What a new node will be denied, although an existing one has its like. */
  notices: string[]
}

/** Changes nothing. It logs in to the control planes, and to the workers that are outside their subnets. */
export async function findAllowedNames(
  context: Context,
  api: ClusterApi,
  specs: readonly NodeSpec[],
): Promise<AllowedNames> {
  const { serviceRanges, podRanges, podShares } = await findNetworks(context.folder, api, false)
  const reserved = [...serviceRanges, ...podRanges, ...podShares]
  const kubeNodes = [...api.nodes.values()].filter(({ windows }) => !windows)
  const nodes = kubeNodes.map((node): NodeAddresses => ({ ...node, interfaces: [] }))
  const logins = new Map(specs.filter(hasLogin).map((spec) => [context.cluster.node(spec.name)?.name, spec]))

  async function readInterfaces(node: NodeAddresses): Promise<void> {
    const spec = logins.get(node.name)
    if (spec) node.interfaces = (await context.connections.use(spec, (remote) => remote.inspect())).addresses
  }

  const controlPlanes = nodes.filter(({ controlPlane }) => controlPlane)
  await mapNodes(context.progress, controlPlanes, readInterfaces)
  const known = defaultAllowedCidrs(controlPlanes, reserved).cidrs
  const isKnown = (address: string): boolean => known.some((cidr) => inRange(address, cidr))
  const outside = nodes.filter((node) => !node.controlPlane && !primaryAddresses(node).every(isKnown))
  await mapNodes(context.progress, outside, readInterfaces)

  const addresses = defaultAllowedCidrs(nodes, reserved)
  const names = defaultDnsSuffixes(kubeNodes)
  const notices = noticesFor([...addresses.single, ...names.single])
  return { allowCidrs: addresses.cidrs, dnsSuffixes: names.suffixes, notices }
}

function noticesFor(single: readonly string[]): string[] {
  const notice = (names: readonly string[], what: string, flag: string): string[] =>
    names.length === 0 ? [] : [`a new node is denied ${what} like ${listed(names, 3)}. To allow it, pass ${flag}.`]
  const dnsNames = single.filter((name) => !isAddress(name))
  return [
    ...notice(single.filter(isAddress), 'an address', '--allow-cidr RANGE'),
    ...notice(dnsNames, 'a DNS name', '--allow-dns-suffix DOMAIN'),
  ]
}
