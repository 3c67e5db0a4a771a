// The cluster's networks. The folder records them, so that NO_PROXY does not depend on who works it out.
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import * as z from 'zod/mini'
import { type ClusterApi, pinCluster } from '../../../core/context/cluster-api.js'
import { readClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { readStateFile, writeStateFile } from '../../../core/folder/storage/state-file.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { parseEndpoint, serviceCidrs } from '../../../lib/kube/cluster.js'
import { ignoreForbiddenOrMissing } from '../../../lib/kube/failures.js'
import { listAt, textAt } from '../../../lib/kube/json.js'
import { configMapPath, KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { formatCidr, parseRanges } from '../../../lib/net/ranges.js'
import { isCidr, normalizeName } from '../../../lib/x509/names.js'
import { isNodePodRange } from './entries.js'

const NETWORK_RECORD = `${STATE}/networks.json`
const VERSION = 1

const host = z.string().check(z.refine((text) => normalizeName(text) === text))
const ranges = z.array(z.string().check(z.refine(isCidr)))

const schema = z.object({
  /** The UID of the kube-system namespace. */
  uid: z.string(),
  endpoints: z.array(z.object({ host, port: z.int() })),
  domain: z.optional(host),
  serviceRanges: ranges,
  podRanges: ranges,
  /** The Nodes' own pod ranges, if the cluster's pod CIDR is unknown. A Node may claim any. */
  podShares: ranges,
  nodes: z.array(z.object({ name: host, controlPlane: z.boolean(), addresses: z.array(host) })),
})

export type Networks = Omit<z.infer<typeof schema>, 'uid'>

const NO_NETWORKS: Networks = { endpoints: [], serviceRanges: [], podRanges: [], podShares: [], nodes: [] }

/**
 * Reads the cluster's networks from its API, or else from the folder's record. The API is set only if the folder is
 * pinned to that cluster or a flag named it, so an unrelated kubeconfig in the shell has no effect.
 */
export async function findNetworks(
  folder: ClusterFolder,
  cluster: ClusterApi | undefined,
  remember: boolean,
): Promise<Networks> {
  const pinned = readClusterRecord(folder.dir)
  const path = join(folder.dir, NETWORK_RECORD)
  const repair = 'Restore it from git, or delete it and run: certlet proxy apply --kubeconfig FILE'
  const record = readStateFile(path, VERSION, schema, repair)
  const uid = (cluster ?? pinned)?.uid ?? record?.uid
  const serviceRanges = (cluster ?? pinned)?.serviceRanges ?? []
  // A cluster that was rebuilt has another UID.
  const before = record && record.uid === uid ? record : { ...NO_NETWORKS, serviceRanges }
  if (!cluster) return before
  const networks = { uid: cluster.uid, ...(await readNetworks(cluster, before)) }
  if (!remember) return networks
  if (!pinned) await pinCluster(folder, cluster)
  if (!isDeepStrictEqual(record, networks))
    await withFolderLock(folder.dir, () => writeStateFile(path, VERSION, networks))
  return networks
}

/** Whatever this user may not read keeps its recorded value. */
async function readNetworks({ client, nodes }: ClusterApi, before: Networks): Promise<Networks> {
  const [kubeadm, kubelet, info, services] = await Promise.all([
    readConfigMapYaml(client, KUBE_SYSTEM, 'kubeadm-config', 'ClusterConfiguration'),
    readConfigMapYaml(client, KUBE_SYSTEM, 'kubelet-config', 'kubelet'),
    readConfigMapYaml(client, 'kube-public', 'cluster-info', 'kubeconfig'),
    serviceCidrs(client, {}),
  ])
  const subnets = (key: string): string[] => parseCidrs(textAt(kubeadm, 'networking', key)?.split(',') ?? [])
  const podRanges = kubeadm ? subnets('podSubnet') : before.podRanges
  const domain =
    normalizeName(textAt(kubelet, 'clusterDomain') ?? '') ??
    before.domain ??
    normalizeName(textAt(kubeadm, 'networking', 'dnsDomain') ?? '')
  // The server in the operator's kubeconfig is left out: it may be a tunnel.
  const endpoints = [
    ...parseEndpoint(textAt(kubeadm, 'controlPlaneEndpoint')),
    ...listAt(info, 'clusters').flatMap((each) => parseEndpoint(textAt(each, 'cluster', 'server'))),
    ...(kubeadm && info ? [] : before.endpoints),
  ]
  return {
    endpoints: [...new Map(endpoints.map((each) => [`${each.host} ${each.port}`, each]))]
      .sort(([a], [b]) => (a < b ? -1 : 1))
      .map(([, each]) => each),
    ...(domain && { domain }),
    serviceRanges: services.length > 0 ? services : parseCidrs([...subnets('serviceSubnet'), ...before.serviceRanges]),
    podRanges,
    podShares:
      podRanges.length > 0 ? [] : ((await nodePodRanges(client).catch(ignoreForbiddenOrMissing)) ?? before.podShares),
    nodes: [...nodes.values()]
      .map(({ name, controlPlane, addresses }) => ({ name, controlPlane, addresses }))
      .sort((a, b) => (a.name < b.name ? -1 : 1)),
  }
}

/** Undefined if it is absent, forbidden or not YAML. */
async function readConfigMapYaml(client: KubeClient, namespace: string, name: string, key: string): Promise<unknown> {
  const { parseYamlValue } = await import('../../../lib/bounded-yaml.js')
  const map = await client.get(configMapPath(namespace, name)).catch(ignoreForbiddenOrMissing)
  try {
    return parseYamlValue(textAt(map, 'data', key) ?? '') ?? undefined
  } catch {
    return undefined
  }
}

/** A kubelet can register its Node with any podCIDR, so implausible ones are ignored. */
async function nodePodRanges(client: KubeClient): Promise<string[]> {
  const claimed = await client.list('/api/v1/nodes', (node) => [
    textAt(node, 'spec', 'podCIDR'),
    ...listAt(node, 'spec', 'podCIDRs').slice(0, 2),
  ])
  return parseCidrs(claimed.flat()).filter(isNodePodRange)
}

function parseCidrs(values: readonly unknown[]): string[] {
  const ranges = parseRanges(values.map((value) => String(value).trim()).filter(isCidr))
  return [...new Set(ranges.map(formatCidr))].sort()
}
