// Decides which cluster the pods of `via: pod` are made in.
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { PodOptions } from '../../lib/transport/transport.js'
import { readClusterRecord } from '../folder/cluster-record.js'
import type { ClusterFolder } from '../folder/folder.js'
import { isNamed, type KubeOptions, openClient, refuseOtherCluster } from './cluster-api.js'

/** What differs from the defaults: kube-system, and `settings.podImage` or else the cluster's sandbox image. */
export interface PodChoice {
  namespace?: string | undefined
  image?: string | undefined
}

/** The pods have a client of their own, because they must be deleted after every other user of the API has ended. */
export class PodCluster {
  #opening: Promise<KubeClient> | undefined
  #acceptedUid: string | undefined

  /** `folder` is undefined for a command that has none. */
  constructor(
    private readonly folder: ClusterFolder | undefined,
    private readonly kube: KubeOptions,
    private readonly choice: PodChoice = {},
  ) {}

  /** For a cluster that this command has accepted as the folder's, but may not have pinned. */
  accept(uid: string): void {
    this.#acceptedUid = uid
  }

  get isInUse(): boolean {
    return this.#opening !== undefined
  }

  /** Connects at first use. A failure is not kept, since the API may come back. */
  async options(): Promise<PodOptions> {
    this.#opening ??= this.#open().catch((error: unknown) => {
      this.#opening = undefined
      throw error
    })
    const { namespace = 'kube-system', image = this.folder?.settings.podImage } = this.choice
    return { client: await this.#opening, namespace, image }
  }

  async close(): Promise<void> {
    const client = await this.#opening?.catch(() => undefined)
    if (client && client !== this.kube.client) client.close()
  }

  async #open(): Promise<KubeClient> {
    const { folder, kube } = this
    const uid = (folder && readClusterRecord(folder.dir)?.uid) ?? this.#acceptedUid
    // Clusters often share their nodes' names, and the shell's kubeconfig may point at any of them.
    if (uid === undefined && !isNamed(kube) && folder?.nodes.length) {
      throw new InputError(
        'other-cluster',
        'this folder is pinned to no cluster, so it is unknown where to start pods',
        'Name the cluster with --kubeconfig or --context. To pin it: certlet node import --from-cluster --context NAME',
      )
    }
    if (kube.client) return kube.client
    const [client, { clusterUid }] = await Promise.all([openClient(kube), import('../../lib/kube/cluster.js')])
    try {
      refuseOtherCluster(uid === undefined ? undefined : { uid }, await clusterUid(client, {}), client)
      return client
    } catch (error) {
      client.close()
      throw error
    }
  }
}
