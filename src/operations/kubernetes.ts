import { isDeepStrictEqual } from 'node:util'
import { CLUSTER_RECORD, type ClusterRecord, readClusterRecord, writeClusterRecord } from '../cluster/cluster-record.js'
import type { ClusterFolder } from '../cluster/folder.js'
import { withFolderLock } from '../cluster/lock.js'
import { SECOND } from '../duration.js'
import { asCertletError, InputError } from '../errors.js'
import type { KubeClient } from '../kube/client.js'
import { kubeconfigPaths } from '../kube/locate.js'
import type { KubeNode } from '../kube/nodes.js'
import { printable, quoted } from '../text.js'

export interface KubeOptions {
  kubeconfig?: string | undefined
  context?: string | undefined
  timeoutMs: number
}

/** The cluster as its API showed it at the start of a command. */
export interface ClusterView extends ClusterRecord {
  client: KubeClient
  nodes: Map<string, KubeNode>
  /** Nodes left out of `nodes`, because no certificate can hold their names. */
  misnamed: string[]
  close(): void
}

type Folder = Pick<ClusterFolder, 'dir'>

/** How long a job that can do without the API waits for its first answer. */
const SIGN_OF_LIFE = 4 * SECOND

export async function viewCluster(folder: Folder, options: KubeOptions): Promise<ClusterView> {
  return look(readClusterRecord(folder.dir), options, options.timeoutMs)
}

/** For jobs that must also work with no kubeconfig, or with the API dead. */
export async function viewClusterIfAny(
  folder: Folder,
  options: KubeOptions,
  warn: (text: string) => void,
): Promise<ClusterView | undefined> {
  const pinned = readClusterRecord(folder.dir)
  const byFlag = options.kubeconfig !== undefined || options.context !== undefined
  // With no pin, nothing tells this cluster from whichever one the operator's shell last pointed at.
  if (!byFlag && (!pinned || kubeconfigPaths(undefined).length === 0)) return undefined
  try {
    return await look(pinned, options, Math.min(options.timeoutMs, SIGN_OF_LIFE))
  } catch (error) {
    if (error instanceof InputError && (byFlag || error.code === 'other-cluster')) throw error
    const { message, hint } = asCertletError(error)
    warn(`going on without Kubernetes: ${message}. ${hint}`)
    return undefined
  }
}

/** Binds the folder to the cluster, so that another cluster's kubeconfig is refused from now on. */
export function pinCluster(folder: Folder, view: ClusterView): Promise<void> {
  const { uid, apiEndpoint, serviceRanges } = view
  return withFolderLock(folder.dir, () => {
    const pinned = readClusterRecord(folder.dir)
    refuseOtherCluster(pinned, uid, view.client)
    const record = { uid, apiEndpoint, serviceRanges }
    if (!isDeepStrictEqual(pinned, record)) writeClusterRecord(folder.dir, record)
  })
}

async function look(pinned: ClusterRecord | undefined, options: KubeOptions, briefMs: number): Promise<ClusterView> {
  const [{ loadKubeconfig }, { KubeClient }, ask] = await Promise.all([
    import('../kube/kubeconfig.js'),
    import('../kube/client.js'),
    import('../kube/cluster.js'),
  ])
  const client = new KubeClient(await loadKubeconfig(options), options.timeoutMs)
  const brief = { timeoutMs: briefMs }
  const findRanges = async (): Promise<string[]> => {
    const ranges = await ask.serviceCidrs(client, brief)
    if (ranges.length > 0) return ranges
    // A colleague who may read more has recorded them, and certificates should not depend on who asks.
    return pinned?.serviceRanges.length ? pinned.serviceRanges : ask.apiServiceRanges(client, brief)
  }
  try {
    const uid = await ask.clusterUid(client, brief)
    refuseOtherCluster(pinned, uid, client)
    const serviceRanges = await findRanges()
    const { nodes, misnamed } = await ask.listNodes(client)
    return { client, uid, nodes, misnamed, serviceRanges, apiEndpoint: client.config.host, close: () => client.close() }
  } catch (error) {
    client.close()
    throw error
  }
}

export function refuseOtherCluster(pinned: ClusterRecord | undefined, uid: string, { config }: KubeClient): void {
  if (!pinned || pinned.uid === uid) return
  throw new InputError(
    'other-cluster',
    `context ${quoted(config.context)} leads to another cluster: its kube-system UID is ${uid}, ` +
      `and this folder's is ${printable(pinned.uid)}`,
    `Choose this cluster with --kubeconfig or --context. If it was rebuilt, delete ${CLUSTER_RECORD}.`,
  )
}
