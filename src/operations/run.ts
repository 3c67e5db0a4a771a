import { findAliases } from '../cluster/aliases.js'
import { caCautions } from '../cluster/ca-store.js'
import { readClusterRecord } from '../cluster/cluster-record.js'
import { ClusterFolder } from '../cluster/folder.js'
import { hasLogin, noLogin } from '../cluster/managers.js'
import type { NodeSpec } from '../cluster/model.js'
import { CertletError, codeOf, InputError } from '../errors.js'
import type { KubeNode } from '../kube/nodes.js'
import type { OwnCas } from '../node/ca-files.js'
import { keyTypeFor } from '../node/cipher-suites.js'
import type { Outline } from '../node/facts.js'
import type { Expected } from '../node/health.js'
import { RemoteNode } from '../node/remote-node.js'
import { chooseNames, type NameSources } from '../node/san-policy.js'
import { createConnector } from '../transport/connector.js'
import type { ProxyChoice } from '../transport/proxy/choice.js'
import {
  type Connector,
  type InfraCluster,
  isGuestAgent,
  type Prompter,
  type Transport,
} from '../transport/transport.js'
import { ownCas } from './ca-rotation/own-cas.js'
import { withFolderProxy } from './folder-proxy.js'
import { Holders } from './holders.js'
import type { ClusterView, KubeOptions } from './kubernetes.js'
import { Outside } from './managed/outside.js'
import { viewOwnClusterIfAny } from './own-cluster.js'
import type { Progress } from './result.js'

export interface RunOptions {
  dir: string
  timeoutMs: number
  acceptNewHostKey: boolean
  /** Nothing is written, anywhere. */
  readOnly: boolean
  prompter: Prompter | undefined
  progress: Progress
  /** Absent for a command that never asks Kubernetes. */
  kube?: KubeOptions | undefined
  infra?: InfraCluster | undefined
  /** Overrides the folder's setting. */
  sshProxy?: ProxyChoice | undefined
  /** For looks at kubelets from outside. No proof of a change goes through it. */
  kubeletProxy?: ProxyChoice | undefined
  /** Where a proxy's credentials are read, if the settings keep them in a Secret. */
  secretsFrom?: KubeOptions | undefined
  /** Aborted by Ctrl-C. */
  interrupt: AbortSignal
}

type NodeWord = Pick<NameSources, 'reached' | 'interfaces' | 'dialled'> & { apiEndpoint: string | undefined }

/** How many nodes are looked at together. */
export const LANES = 32

const KEPT_OUT: readonly unknown[] = ['unreachable', 'proxy-unreachable', 'login-refused']

/** What the nodes of one command share: the folder, the connections, and who holds which name. */
export class Run {
  readonly folder: ClusterFolder
  cas: OwnCas
  /** Where a kubeconfig is at hand and its API answers. */
  cluster: ClusterView | undefined
  /** Why there is no `cluster`, though there is a kubeconfig for it. */
  clusterError: CertletError | undefined
  readonly outside: Outside
  readonly #connector: Connector
  readonly #unreachable = new Map<string, unknown>()
  readonly #record: ReturnType<typeof readClusterRecord>
  readonly #atStart: ReadonlyMap<string, NodeSpec>
  #holders: Holders | undefined
  /** Of the Nodes that are recorded under an alias. */
  #realNames: Map<string, string> | undefined

  private constructor(readonly options: RunOptions) {
    this.folder = ClusterFolder.open(options.dir)
    this.#atStart = new Map(this.folder.nodes.map((spec) => [spec.name, spec]))
    this.cas = ownCas(this.folder)
    for (const caution of caCautions(this.folder.dir, this.cas.bundle[0], this.folder.settings.certificateLifetimeMs))
      options.progress.warn(caution)
    this.#record = readClusterRecord(this.folder.dir)
    this.#connector = createConnector(withFolderProxy(this.folder, options))
    this.outside = new Outside(options.kubeletProxy, this.#connector.proxies, options.timeoutMs)
  }

  static async during<T>(options: RunOptions, work: (run: Run) => Promise<T>): Promise<T> {
    const run = new Run(options)
    try {
      if (options.kube) await run.askCluster(options.kube)
      const { clusterError: error } = run
      if (error) options.progress.warn(`going on without Kubernetes: ${error.message}. ${error.hint}`)
      return await work(run)
    } finally {
      run.cluster?.close()
      await run.#connector.close()
    }
  }

  /** Sets `cluster`, or `clusterError`, or with no kubeconfig for this folder neither. */
  async askCluster(kube: KubeOptions): Promise<void> {
    const answer = await viewOwnClusterIfAny(this, kube)
    this.cluster = answer instanceof CertletError ? undefined : answer
    this.clusterError = answer instanceof CertletError ? answer : undefined
  }

  /** For a command that changes the folder's CAs as it goes. */
  reloadCas(): void {
    this.cas = ownCas(this.folder)
  }

  /** A node's entry as the command found it. */
  entryAtStart(name: string): NodeSpec | undefined {
    return this.#atStart.get(name)
  }

  get holders(): Holders {
    this.#holders ??= new Holders(this.folder)
    return this.#holders
  }

  /** Picks up the nodes and names that other runs have recorded meanwhile. */
  async catchUp(): Promise<void> {
    await this.folder.editNodes((nodes) => [...nodes])
    this.folder.memory.refresh()
    this.#holders = undefined
  }

  isProxied(spec: NodeSpec): Promise<boolean> {
    return this.#connector.isProxied(this.folder.endpointOf(spec))
  }

  /**
   * Opens a line to a node for as long as `work` takes. With `anyMachine`, the pin is not held against it.
   * A run that only reads tries a node that keeps it out once, unless it asks `again`.
   * `memory` is for a machine that the folder has forgotten.
   */
  async visit<T>(
    spec: NodeSpec,
    work: (node: RemoteNode) => Promise<T>,
    { anyMachine = false, holdMs = 0, again = false, memory = this.folder.memory.get(spec.name) } = {},
  ): Promise<T> {
    if (!hasLogin(spec)) throw noLogin(spec)
    if (!again && this.#unreachable.has(spec.name)) throw this.#unreachable.get(spec.name)
    const { timeoutMs, progress, readOnly } = this.options
    let pin = anyMachine ? undefined : memory.pin
    const connect = async (): Promise<Transport> => {
      const transport = await this.#connector.connect(this.folder.endpointOf(spec), pin)
      pin = transport.identity
      return transport
    }
    progress.step(spec.name, 'connecting')
    // The restart, two proofs, and the way back.
    const leaseMs = holdMs + 6 * timeoutMs
    const line = { connect, timeoutMs, leaseMs }
    const node = await RemoteNode.open(spec, this.folder.settingsOf(spec), line).catch((error: unknown) => {
      if (readOnly && KEPT_OUT.includes(codeOf(error))) this.#unreachable.set(spec.name, error)
      throw error
    })
    try {
      return await work(node)
    } finally {
      await node.transport.close()
    }
  }

  /** What a node's certificate should be, given what the node says of itself. */
  expected(node: RemoteNode, facts: Outline, dialled = facts.kubelet.nodeIps): Expected {
    const { addresses: interfaces, apiEndpoint } = facts
    const reached = [node.transport.host, this.addressOf(node)]
    const { keyType, certificateLifetimeMs: lifetimeMs } = this.folder.settings
    const profile = { issuer: this.cas.bundle[0], keyType: keyTypeFor(facts.kubelet.requiredKey, keyType), lifetimeMs }
    return { ...this.expectedOf(node.spec, { reached, interfaces, dialled, apiEndpoint }), complete: true, profile }
  }

  expectedOf(spec: NodeSpec, { reached, interfaces, dialled, apiEndpoint }: NodeWord): Expected {
    const holderOf = (name: string): string | undefined => this.holders.otherThan(spec.name, name)
    // The record comes first, so that the names do not depend on whose kubeconfig is at hand.
    const cluster = this.#record ?? this.cluster
    const choice = chooseNames({
      spec,
      reached,
      interfaces,
      dialled: [...(this.nodeAddresses(spec.name) ?? []), ...dialled],
      apiEndpoints: [apiEndpoint, cluster?.apiEndpoint].filter((host) => host !== undefined),
      serviceRanges: cluster?.serviceRanges ?? [],
      settings: this.folder.settings.sans,
      holderOf,
      isShared: (name) => this.holders.isGivenToOther(spec.name, name),
    })
    return { trusted: this.cas.bundle, choice, holderOf, now: new Date() }
  }

  /** A node's Node, where the cluster was asked and has one. */
  kubeNode(name: string): KubeNode | undefined {
    if (!this.cluster) return undefined
    const { nodes } = this.cluster
    this.#realNames ??= new Map(
      [...findAliases(this.folder.nodes, [...nodes.values()], (node) => this.addressesOf(node))].map(([real, spec]) => [
        spec.name,
        real,
      ]),
    )
    return nodes.get(this.#realNames.get(name) ?? name)
  }

  /** A recorded node's target, and the address at which it was last reached. */
  addressesOf(spec: NodeSpec): string[] {
    return [isGuestAgent(spec.via) ? undefined : spec.target, this.folder.lastAddressOf(spec)].filter(
      (address) => address !== undefined,
    )
  }

  /** Of its Node: as they are now, or else as last seen, less those that the folder has since given to another node. */
  nodeAddresses(name: string): string[] | undefined {
    const lastSeen = (): string[] | undefined =>
      this.folder.memory.get(name).nodeAddresses?.filter((address) => !this.holders.hasMoved(name, address))
    return this.kubeNode(name)?.addresses ?? lastSeen()
  }

  /** Remembered, so that an operator behind a bastion arrives at the same names as one who is not. */
  addressOf({ spec, transport }: RemoteNode): string | undefined {
    return transport.address ?? this.folder.lastAddressOf(spec)
  }

  /** Two entries for one machine would overwrite each other's certificate for ever. */
  async refuseSharedTargets(chosen: readonly NodeSpec[], among = this.folder.nodes): Promise<void> {
    const names = new Set(chosen.map(({ name }) => name))
    const seen = new Map<string, string>()
    for (const spec of [...chosen, ...among.filter(({ name }) => !names.has(name))].filter(hasLogin)) {
      const destination = await this.#connector.destination(this.folder.endpointOf(spec))
      const first = seen.get(destination)
      if (first !== undefined) {
        const hint = 'Give one of them another --target or --port, or remove it: certlet node remove'
        throw new InputError('shared-target', `${first} and ${spec.name} both lead to ${destination}`, hint)
      }
      if (names.has(spec.name)) seen.set(destination, spec.name)
    }
  }
}
