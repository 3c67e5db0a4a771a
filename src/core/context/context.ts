import { limitHeapGrowth } from '../../lib/heap.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'
import { caWarnings } from '../folder/ca-store.js'
import { ClusterFolder } from '../folder/folder.js'
import { KnownReloads } from '../node/reloads.js'
import { ClusterView } from './cluster-view.js'
import { type ConnectOptions, NodeConnections } from './node-connections.js'
import { type FolderCas, ownCas } from './own-cas.js'
import { SanPlanner } from './san-planner.js'

/** From this many nodes, their records are most of the heap. */
const LARGE_FLEET = 1000

interface ContextOptions extends ConnectOptions {
  dir: string
  /** For a command that opens the folder itself, or has none. It then needs no kubelet CA. */
  folder?: ClusterFolder | undefined
  /** False for a command that needs no API, or connects by itself. */
  askCluster: boolean
  /** Absent without a terminal. */
  prompter: Prompter | undefined
  /** Aborted by Ctrl-C. */
  interrupt: AbortSignal
}

/** What every operation is given: the common flags, the terminal, and the services that hold one command's state. */
export interface Context extends Readonly<ContextOptions> {
  readonly folder: ClusterFolder
  readonly cas: FolderCas
  readonly connections: NodeConnections
  readonly cluster: ClusterView
  readonly sans: SanPlanner
  readonly reloads: KnownReloads
}

/** Opens the folder and the cluster for as long as `work` takes. */
export async function openContext<T>(options: ContextOptions, work: (context: Context) => Promise<T>): Promise<T> {
  const { progress } = options
  const folder = options.folder ?? ClusterFolder.open(options.dir)
  if (folder.nodes.length >= LARGE_FLEET) limitHeapGrowth()
  const cas = ownCas(folder)
  const cautions = options.folder ? [] : caWarnings(folder.dir, cas.bundle[0], folder.settings.certificateLifetimeMs)
  for (const caution of cautions) progress.warn(caution)
  const connections = new NodeConnections(folder, options)
  const cluster = new ClusterView(folder, connections, options)
  const sans = new SanPlanner(folder, cas, cluster)
  try {
    if (options.askCluster) await cluster.tryConnect()
    if (cluster.error) progress.warn(`going on without Kubernetes: ${cluster.error.message}. ${cluster.error.hint}`)
    return await work({ ...options, folder, cas, connections, cluster, sans, reloads: new KnownReloads() })
  } finally {
    cluster.close()
    await connections.close()
  }
}
