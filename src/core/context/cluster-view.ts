import { CertletError } from '../../lib/errors.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { findAliases } from '../folder/aliases.js'
import type { ClusterApi, KubeOptions } from './cluster-api.js'
import { type ClusterProver, openOwnClusterIfAny } from './own-cluster.js'

/** What one command knows of the cluster through its API. */
export class ClusterView {
  #state: ClusterApi | CertletError | undefined
  /** For entries that are recorded under an alias: the name of the Node. */
  #nodeNames: Map<string, string> | undefined

  constructor(private readonly prover: ClusterProver) {}

  /** Set if there is a kubeconfig for this folder and its API answers. */
  get api(): ClusterApi | undefined {
    return this.#state instanceof CertletError ? undefined : this.#state
  }

  /** Set if there is such a kubeconfig, but the API could not be used. */
  get error(): CertletError | undefined {
    return this.#state instanceof CertletError ? this.#state : undefined
  }

  /** For a command that can do without the API. */
  async connect(kube: KubeOptions): Promise<void> {
    this.use(await openOwnClusterIfAny(this.prover, kube))
  }

  /** For a command that opens the API itself. The view closes it. */
  use(state: ClusterApi | CertletError | undefined): void {
    this.close()
    this.#state = state
    this.#nodeNames = undefined
  }

  /** The Node of a folder's entry, if the API was asked and has one. */
  node(name: string): KubeNode | undefined {
    if (!this.api) return undefined
    const { nodes } = this.api
    const { folder } = this.prover
    this.#nodeNames ??= new Map(
      [...findAliases(folder.nodes, [...nodes.values()], (spec) => folder.addressesOf(spec))].map(([real, spec]) => [
        spec.name,
        real,
      ]),
    )
    return nodes.get(this.#nodeNames.get(name) ?? name)
  }

  close(): void {
    this.api?.close()
  }
}
