import { type ClusterRecord, readClusterRecord } from '../folder/cluster-record.js'
import type { ClusterFolder } from '../folder/folder.js'
import type { NodeSpec } from '../folder/model.js'
import type { OwnCas } from '../node/ca-files.js'
import { keyTypeFor } from '../node/cipher-suites.js'
import type { BasicFacts } from '../node/facts.js'
import type { Expected } from '../node/health.js'
import type { RemoteNode } from '../node/remote-node.js'
import { chooseNames, type NameSources } from '../node/san-policy.js'
import type { ClusterView } from './cluster-view.js'
import { SanOwners } from './san-owners.js'

/** What a login to the node showed. */
type Observed = Partial<Pick<NameSources, 'reached' | 'interfaces' | 'dialled'>> & { apiEndpoint?: string | undefined }

/** Says which names each node's certificate should have. */
export class SanPlanner {
  readonly #record: ClusterRecord | undefined
  #owners: SanOwners | undefined

  constructor(
    private readonly folder: ClusterFolder,
    private readonly cas: OwnCas,
    private readonly cluster: ClusterView,
  ) {
    this.#record = readClusterRecord(folder.dir)
  }

  get owners(): SanOwners {
    this.#owners ??= new SanOwners(this.folder)
    return this.#owners
  }

  /** Picks up the nodes and names that other runs have recorded meanwhile. */
  async refresh(): Promise<void> {
    await this.folder.editNodes((nodes) => [...nodes])
    this.folder.state.refresh()
    this.#owners = undefined
  }

  /** The certificate that a node should have, given the facts read on it. */
  expected(node: RemoteNode, facts: BasicFacts, dialled = facts.kubelet.nodeIps): Expected {
    const { addresses: interfaces, apiEndpoint } = facts
    const reached = [node.transport.host, this.addressOf(node)]
    const { keyType, certificateLifetimeMs: lifetimeMs } = this.folder.settings
    const profile = { issuer: this.cas.bundle[0], keyType: keyTypeFor(facts.kubelet.requiredKey, keyType), lifetimeMs }
    return { ...this.expectedOf(node.spec, { reached, interfaces, dialled, apiEndpoint }), complete: true, profile }
  }

  /** With nothing observed, only the names that the folder and the Node call for. */
  expectedOf(spec: NodeSpec, { reached = [], interfaces = [], dialled = [], apiEndpoint }: Observed = {}): Expected {
    const holderOf = (name: string): string | undefined => this.owners.otherThan(spec.name, name)
    // The record comes first, so that the names do not depend on whose kubeconfig is at hand.
    const cluster = this.#record ?? this.cluster.api
    const choice = chooseNames({
      spec,
      reached,
      interfaces,
      dialled: [...(this.nodeAddresses(spec.name) ?? []), ...dialled],
      apiEndpoints: [apiEndpoint, cluster?.apiEndpoint].filter((host) => host !== undefined),
      serviceRanges: cluster?.serviceRanges ?? [],
      settings: this.folder.settings.sans,
      holderOf,
      isShared: (name) => this.owners.isGivenToOther(spec.name, name),
    })
    return { trusted: this.cas.bundle, choice, holderOf, now: new Date() }
  }

  /** The Node's addresses. Without the API: those last seen, less any that the folder has since given to another node. */
  nodeAddresses(name: string): string[] | undefined {
    return (
      this.cluster.node(name)?.addresses ??
      this.folder.state.get(name).nodeAddresses?.filter((address) => !this.owners.hasMoved(name, address))
    )
  }

  /** Falls back on the recorded address, so that an operator behind a bastion arrives at the same names as others. */
  addressOf({ spec, transport }: RemoteNode): string | undefined {
    return transport.address ?? this.folder.lastAddressOf(spec)
  }
}
