import type { Context } from '../../../core/context/context.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { LOOPBACK_NAMES } from '../../../core/node/san-policy.js'
import { API_PORT } from '../../../lib/kube/cluster.js'
import { contains, formatRange, mergeRanges, parseRange, parseRanges } from '../../../lib/net/ranges.js'
import { listed, plural } from '../../../lib/text.js'
import { normalizeName } from '../../../lib/x509/names.js'
import type { ProxyFacts } from '../node/facts.js'
import { coveredBy, sizeOf, uncovered } from './entries.js'
import { type Fitted, fitToLimit, MAX_BYTES } from './fit.js'
import { claimedEntries, domainEntries, givenEntries, hostEntry, mayBeDomain, ownAddresses } from './hosts.js'
import { findNetworks, type Networks } from './networks.js'

/** What a node reports of itself. */
type NodeNetwork = Pick<ProxyFacts, 'addresses'> &
  Partial<Pick<ProxyFacts, 'hostname' | 'apiEndpoint' | 'clusterDomain'>>

export interface NoProxyPlan {
  warnings: string[]
  /** The entries that all nodes share. */
  shared: string[]
  /** One node's whole list. The node need not be in the folder, or have joined. */
  of(spec: NodeSpec, own: NodeNetwork): string[]
}

const FIX = 'certlet proxy set --no-proxy'

/** Works out the nodes' NO_PROXY. Any difference restarts every runtime, so it depends only on the folder's records. */
export async function planNoProxy(
  { folder, cluster }: Pick<Context, 'folder' | 'cluster'>,
  extra: readonly string[],
  how: { remember: boolean },
): Promise<NoProxyPlan> {
  const networks = await findNetworks(folder, cluster.api, how.remember)
  const { controlPlanes, workers } = nodeEntries(folder, networks)
  const configured = [...new Set(extra)].filter((entry) => !LOOPBACK_NAMES.includes(entry))
  const kept = [...configured, ...uncovered(configured, [...clusterEntries(networks), ...controlPlanes])]
  const fitted = fitToLimit(kept, [...workers, ...mergeCidrs(networks.podShares)], MAX_BYTES - sizeOf(LOOPBACK_NAMES))
  const shared = [...LOOPBACK_NAMES, ...fitted.entries]
  const covered = coveredBy(shared)
  const allNodes = [...controlPlanes, ...workers]
  return {
    warnings: [...unknownRangeWarnings(networks, configured, allNodes), ...sizeWarnings(fitted, shared)],
    shared,
    of(spec, own) {
      const missing = new Set(ownEntries(folder, networks, spec, own).filter((entry) => !covered(entry)))
      // Sorted, so that the list does not change when one of the node's own entries becomes a shared one.
      return [...LOOPBACK_NAMES, ...[...fitted.entries, ...missing].sort()]
    },
  }
}

const mergeCidrs = (ranges: readonly string[]): string[] => mergeRanges(parseRanges(ranges)).map(formatRange)

function clusterEntries({ endpoints, domain = 'cluster.local', serviceRanges, podRanges }: Networks): string[] {
  return [
    '.svc',
    ...domainEntries(domain),
    ...mergeCidrs(serviceRanges),
    ...mergeCidrs(podRanges),
    ...endpoints.flatMap(({ host, port }) => hostEntry(host, port)),
  ]
}

function nodeEntries(folder: ClusterFolder, { nodes }: Networks): { controlPlanes: string[]; workers: string[] } {
  const controlPlanes: string[] = []
  const workers: string[] = []
  const known = new Set(nodes.flatMap(({ name, addresses }) => [name, ...addresses]))
  for (const spec of folder.nodes) {
    const { address, nodeAddresses = [] } = folder.state.get(spec.name)
    const port = folder.settingsOf(spec).kubeletPort
    // Every rotation rewrites the stored addresses, so they are used only for a Node that the record lacks.
    const remembered = [spec.name, ...nodeAddresses].some((host) => known.has(host)) ? [] : nodeAddresses
    const list = spec.role === 'control-plane' ? controlPlanes : workers
    list.push(...givenEntries(spec, address, port), ...claimsOf(folder, { name: spec.name, addresses: remembered }))
  }
  for (const node of nodes) {
    const list = node.controlPlane || folder.find(node.name)?.role === 'control-plane' ? controlPlanes : workers
    list.push(...claimsOf(folder, node))
  }
  return { controlPlanes, workers }
}

function claimsOf(folder: ClusterFolder, node: { name: string; addresses: readonly string[] }): string[] {
  return claimedEntries(node, folder.find(node.name)?.kubeletPort ?? folder.settings.kubeletPort)
}

/** Entries for this node's own list alone, so they may use what the node reports. */
function ownEntries(folder: ClusterFolder, { endpoints }: Networks, spec: NodeSpec, own: NodeNetwork): string[] {
  const port = folder.settingsOf(spec).kubeletPort
  const hostname = normalizeName(own.hostname ?? '')
  const endpoint = normalizeName(own.apiEndpoint ?? '')
  const domain = normalizeName(own.clusterDomain ?? '')
  const apiPort = endpoints.find(({ host }) => host === endpoint)?.port ?? API_PORT
  return [
    ...givenEntries(spec, folder.state.get(spec.name).address, port),
    ...ownAddresses(spec, own.addresses, folder.settings.sans),
    ...(hostname ? hostEntry(hostname, port, mayBeDomain) : []),
    ...(endpoint ? hostEntry(endpoint, apiPort) : []),
    ...(domain ? domainEntries(domain) : []),
  ]
}

function unknownRangeWarnings(networks: Networks, configured: readonly string[], nodes: readonly string[]): string[] {
  const unknown = [
    ...(networks.podRanges.length + networks.podShares.length > 0 ? [] : ['pod']),
    // A single address is only the kubernetes Service, not the Service CIDR.
    ...(networks.serviceRanges.some((text) => parseRange(text)?.hostBits) ? [] : ['Service']),
  ]
  if (unknown.length === 0) return []
  // No warning if the operator gave a range other than the nodes' own, or one large enough for pods and Services too.
  const addresses = parseRanges(nodes)
  const given = parseRanges(configured).filter(({ hostBits }) => hostBits > 0)
  if (given.some((range) => range.width - range.hostBits <= 12 || !addresses.some((each) => contains(range, each))))
    return []
  const other = networks.nodes.length === 0 ? 'Give --kubeconfig once, or add' : 'Add'
  return [
    `the ${unknown.join(' and ')} CIDRs are unknown, so NO_PROXY lacks them and the nodes would send that traffic ` +
      `to the proxy. ${other} them to the list of: ${FIX}`,
  ]
}

function sizeWarnings({ widened, dropped }: Fitted, shared: readonly string[]): string[] {
  const limit = `${MAX_BYTES / 1024} KiB`
  const reason = `to keep NO_PROXY within ${limit}`
  const fix = `Add the nodes' own ranges and domains, as CIDR,.DOMAIN, to the list of: ${FIX}`
  const warnings: string[] = []
  if (widened.length > 0)
    warnings.push(`${reason}, nodes' addresses and names were widened to ${listed(widened, 5)}. ${fix}`)
  if (dropped.length > 0) {
    const what = `${plural(dropped.length, 'host')} of workers (${listed(dropped, 5)})`
    warnings.push(`${reason}, it leaves out ${what}, so other nodes will reach them through the proxy. ${fix}`)
  }
  if (sizeOf(shared) > MAX_BYTES)
    warnings.push(`your entries and those of the control planes already exceed ${limit} in NO_PROXY. ${fix}`)
  return warnings
}
