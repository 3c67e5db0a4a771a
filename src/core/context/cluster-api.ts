import { isDeepStrictEqual } from 'node:util'
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { printable, quoted } from '../../lib/text.js'
import { CLUSTER_RECORD, type ClusterRecord, readClusterRecord, writeClusterRecord } from '../folder/cluster-record.js'
import type { ClusterFolder } from '../folder/folder.js'
import { withFolderLock } from '../folder/lock/folder-lock.js'

export interface KubeOptions {
  kubeconfig?: string | undefined
  context?: string | undefined
  /** A service's own client, in place of a kubeconfig. No Context closes it. */
  client?: KubeClient | undefined
  timeoutMs: number
}

/** The cluster as its API showed it at the start of a command. */
export interface ClusterApi extends ClusterRecord {
  client: KubeClient
  nodes: Map<string, KubeNode>
  /** Nodes left out of `nodes`, because no certificate can hold their names. */
  misnamed: string[]
}

/** True if a flag chose the cluster, and not KUBECONFIG or ~/.kube/config. */
export const isNamed = ({ kubeconfig, context, client }: Omit<KubeOptions, 'timeoutMs'>): boolean =>
  kubeconfig !== undefined || context !== undefined || client !== undefined

export async function openClient(options: KubeOptions): Promise<KubeClient> {
  if (options.client) return options.client
  const [{ loadKubeconfig }, { KubeClient }] = await Promise.all([
    import('../../lib/kube/kubeconfig.js'),
    import('../../lib/kube/client.js'),
  ])
  return new KubeClient(await loadKubeconfig(options), options.timeoutMs)
}

/** Pins the folder to the cluster, so that another cluster's kubeconfig is refused from now on. */
export function pinCluster(folder: ClusterFolder, view: ClusterApi): Promise<void> {
  const { uid, apiEndpoint, serviceRanges } = view
  return withFolderLock(folder.dir, () => {
    const pinned = readClusterRecord(folder.dir)
    refuseOtherCluster(pinned, uid, view.client)
    const record = { ...pinned, uid, apiEndpoint, serviceRanges }
    if (!isDeepStrictEqual(pinned, record)) writeClusterRecord(folder.dir, record)
  })
}

export async function openClusterApi(
  folder: ClusterFolder,
  options: KubeOptions,
  firstAnswerMs = Number.POSITIVE_INFINITY,
): Promise<ClusterApi> {
  const pinned = readClusterRecord(folder.dir)
  const [client, ask] = await Promise.all([openClient(options), import('../../lib/kube/cluster.js')])
  const brief = { timeoutMs: Math.min(options.timeoutMs, firstAnswerMs) }
  const findRanges = async (): Promise<string[]> => {
    // The recorded ranges stand in for those that this login may not read, so that certificates do not depend on the user.
    const recorded = pinned?.serviceRanges ?? []
    const asked = ask.serviceCidrs(client, brief)
    const ranges = await (recorded.length > 0 ? asked.catch(() => []) : asked)
    if (ranges.length > 0) return ranges
    return recorded.length > 0 ? recorded : ask.apiServiceRanges(client, brief)
  }
  try {
    const uid = await ask.clusterUid(client, brief)
    refuseOtherCluster(pinned, uid, client)
    const serviceRanges = await findRanges()
    const { nodes, misnamed } = await ask.listNodes(client)
    return { client, uid, nodes, misnamed, serviceRanges, apiEndpoint: client.config.host }
  } catch (error) {
    if (client !== options.client) client.close()
    throw error
  }
}

export function refuseOtherCluster(pinned: { uid: string } | undefined, uid: string, { config }: KubeClient): void {
  if (!pinned || pinned.uid === uid) return
  throw new InputError(
    'other-cluster',
    `context ${quoted(config.context)} leads to another cluster: its kube-system UID is ${uid}, ` +
      `and this folder's is ${printable(pinned.uid)}`,
    `Choose this cluster with --kubeconfig or --context. If it was rebuilt, delete ${CLUSTER_RECORD}.`,
  )
}
