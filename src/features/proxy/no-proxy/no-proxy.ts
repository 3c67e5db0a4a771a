import type { Context } from '../../../core/context/context.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { LOOPBACK_NAMES } from '../../../core/node/san-policy.js'
import { listed, plural } from '../../../lib/text.js'
import { normalizeName } from '../../../lib/x509/names.js'
import type { NodeNetwork } from '../node/facts.js'
import { coveredBy, sizeOf, uncovered } from './cover.js'
import { type Fitted, fitToLimit, MAX_BYTES } from './fit.js'
import { claimedEntries, domainEntries, givenEntries, hostEntry, ownAddresses } from './hosts.js'
import { mayBeDomain } from './names.js'
import { findNetworks, type Networks } from './networks.js'
import { contains, formatRange, mergeRanges, parseRange } from './ranges.js'

export interface NoProxyPlan {
  warnings: string[]
  /** What every node's list holds. */
  shared: string[]
  /** The node need not be in the folder, nor have joined. */
  of(spec: NodeSpec, own: NodeNetwork): string[]
}

type Folder = Context['folder']

const API_PORT = 6443
const FIX = 'certlet proxy set --no-proxy'

/** The nodes' NO_PROXY. Any difference in it restarts a fleet's runtimes, so it rests on the folder's records alone. */
export async function planNoProxy(
  context: Context,
  extra: readonly string[],
  how: { remember: boolean },
): Promise<NoProxyPlan> {
  // Alone, since curl takes "*" only so.
  if (extra.includes('*')) return { warnings: [], shared: ['*'], of: () => ['*'] }
  const { folder } = context
  const networks = await findNetworks(context, how.remember)
  const { planes, workers } = nodeEntries(folder, networks)
  const users = [...new Set(extra)].filter((entry) => !LOOPBACK_NAMES.includes(entry))
  const kept = [...users, ...uncovered(users, [...clusterEntries(networks), ...planes])]
  const shares = tidy(networks.podShares)
  const fitted = fitToLimit(kept, [...workers, ...shares], MAX_BYTES - sizeOf(LOOPBACK_NAMES))
  const shared = [...LOOPBACK_NAMES, ...fitted.entries]
  const covered = coveredBy(shared)
  return {
    warnings: [...unknownRanges(networks, users, [...planes, ...workers]), ...losses(fitted, shared)],
    shared,
    of(spec, own) {
      const missing = new Set(ownEntries(folder, networks, spec, own).filter((entry) => !covered(entry)))
      // Sorted in, so that a node's list stays the same when the fleet learns what the node knew.
      return [...LOOPBACK_NAMES, ...[...fitted.entries, ...missing].sort()]
    },
  }
}

const tidy = (ranges: readonly string[]): string[] =>
  mergeRanges(ranges.flatMap((text) => parseRange(text) ?? [])).map(formatRange)

function clusterEntries({ endpoints, domain = 'cluster.local', serviceRanges, podRanges }: Networks): string[] {
  return [
    '.svc',
    ...domainEntries(domain),
    ...tidy(serviceRanges),
    ...tidy(podRanges),
    ...endpoints.flatMap(({ host, port }) => hostEntry(host, port)),
  ]
}

function nodeEntries(folder: Folder, { nodes }: Networks): { planes: string[]; workers: string[] } {
  const planes: string[] = []
  const workers: string[] = []
  const known = new Set(nodes.flatMap(({ name, addresses }) => [name, ...addresses]))
  for (const spec of folder.nodes) {
    const { address, nodeAddresses = [] } = folder.state.get(spec.name)
    const port = folder.settingsOf(spec).kubeletPort
    // Every rotation refreshes what the folder remembers of a Node, so that counts only where nothing else is known.
    const remembered = [spec.name, ...nodeAddresses].some((host) => known.has(host)) ? [] : nodeAddresses
    const list = spec.role === 'control-plane' ? planes : workers
    list.push(...givenEntries(spec, address, port), ...claimsOf(folder, { name: spec.name, addresses: remembered }))
  }
  for (const node of nodes) {
    const list = node.controlPlane || folder.find(node.name)?.role === 'control-plane' ? planes : workers
    list.push(...claimsOf(folder, node))
  }
  return { planes, workers }
}

function claimsOf(folder: Folder, node: { name: string; addresses: readonly string[] }): string[] {
  return claimedEntries(node, folder.find(node.name)?.kubeletPort ?? folder.settings.kubeletPort)
}

/** What a node says here reaches no other node's list. */
function ownEntries(folder: Folder, { endpoints }: Networks, spec: NodeSpec, own: NodeNetwork): string[] {
  const port = folder.settingsOf(spec).kubeletPort
  const [hostname, endpoint, domain] = [own.hostname, own.apiEndpoint, own.clusterDomain].map((text) =>
    normalizeName(text ?? ''),
  )
  const apiPort = endpoints.find(({ host }) => host === endpoint)?.port ?? API_PORT
  return [
    ...givenEntries(spec, folder.state.get(spec.name).address, port),
    ...ownAddresses(spec, own.addresses, folder.settings.sans),
    ...(hostname ? hostEntry(hostname, port, mayBeDomain) : []),
    ...(endpoint ? hostEntry(endpoint, apiPort) : []),
    ...(domain ? domainEntries(domain) : []),
  ]
}

function unknownRanges(networks: Networks, users: readonly string[], nodes: readonly string[]): string[] {
  const unknown = [
    ...(networks.podRanges.length + networks.podShares.length > 0 ? [] : ['pod']),
    // A range of one is only the API's own Service.
    ...(networks.serviceRanges.some((text) => parseRange(text)?.hostBits) ? [] : ['Service']),
  ]
  if (unknown.length === 0) return []
  // The user has seen to it with any range but the nodes' own, or with one so large that it may hold all three.
  const addresses = nodes.flatMap((entry) => parseRange(entry) ?? [])
  const given = users.flatMap((entry) => parseRange(entry) ?? []).filter(({ hostBits: free }) => free > 0)
  if (given.some((range) => range.width - range.hostBits <= 12 || !addresses.some((each) => contains(range, each))))
    return []
  const other = networks.nodes.length === 0 ? 'Give --kubeconfig once, or add' : 'Add'
  return [
    `the ${unknown.join(' and ')} CIDRs are unknown, so NO_PROXY lacks them and the nodes would ask the proxy for ` +
      `those addresses. ${other} them to the list of: ${FIX}`,
  ]
}

function losses({ widened, dropped }: Fitted, shared: readonly string[]): string[] {
  const reason = `to keep NO_PROXY within ${MAX_BYTES / 1024} KiB`
  const fix = `Add the nodes' own ranges and domains, as CIDR,.DOMAIN, to the list of: ${FIX}`
  const warnings: string[] = []
  if (widened.length > 0)
    warnings.push(`${reason}, nodes' addresses and names were widened to ${listed(widened, 5)}. ${fix}`)
  if (dropped.length > 0) {
    const what = `${plural(dropped.length, 'host')} of workers (${listed(dropped, 5)})`
    warnings.push(`${reason}, it leaves out ${what}, which other nodes will ask the proxy for. ${fix}`)
  }
  if (sizeOf(shared) > MAX_BYTES)
    warnings.push(`your entries and the control planes' alone take NO_PROXY past ${MAX_BYTES / 1024} KiB. ${fix}`)
  return warnings
}
