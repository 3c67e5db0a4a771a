import { namesOf } from '../../lib/collections.js'
import { codeOf, InputError } from '../../lib/errors.js'
import { type Connector, createConnector } from '../../lib/transport/connector.js'
import type { ProxyChoice } from '../../lib/transport/proxy.js'
import type { ConnectorOptions, Endpoint, Transport } from '../../lib/transport/transport.js'
import type { ClusterFolder } from '../folder/folder.js'
import { hasLogin, noLoginError } from '../folder/managers.js'
import type { NodeSpec, NodeState } from '../folder/model.js'
import { RemoteNode } from '../node/remote-node.js'
import { withFolderProxy } from '../proxy/connector-options.js'
import type { Progress } from '../rollout/result.js'
import type { KubeOptions } from './cluster-api.js'
import { DirectKubeletProbe } from './direct-probe.js'
import { IdlePods } from './idle-pods.js'
import { type PodChoice, PodCluster } from './pod-cluster.js'

export interface ConnectOptions extends Omit<ConnectorOptions, 'readOnly' | 'storedCredentials' | 'pod'> {
  /** Nothing is written, anywhere. */
  dryRun: boolean
  progress: Progress
  /** For handshakes with kubelets that certlet does not log in to. No proof of a change goes through it. */
  kubeletProxy?: ProxyChoice | undefined
  kube: KubeOptions
  pods?: PodChoice | undefined
  /** Reaches every node by pod, whatever its entry says. */
  allByPod?: boolean | undefined
}

/** How many nodes are read at the same time. */
export const CONCURRENCY = 32

const NO_ACCESS: readonly unknown[] = ['unreachable', 'proxy-unreachable', 'login-refused']

interface LoginOptions {
  /** Skips the check of the pinned identity. */
  anyMachine?: boolean
  /** For how much longer than usual a change keeps other runs off the node. */
  holdMs?: number
  /** A command that only reads does not dial an unreachable node twice, unless it asks again. */
  again?: boolean
  /** For a node that is no longer in the folder. */
  state?: NodeState
}

/** One command's connections to nodes. They share bastions, keys and passwords. */
export class NodeConnections {
  readonly probe: DirectKubeletProbe
  readonly pods: PodCluster
  readonly #connector: Connector
  readonly #idlePods = new IdlePods(CONCURRENCY)
  readonly #unreachable = new Map<string, unknown>()
  readonly #held = new Map<string, RemoteNode>()

  constructor(
    private readonly folder: ClusterFolder,
    private readonly options: ConnectOptions,
  ) {
    this.pods = new PodCluster(folder, options.kube, options.pods)
    const pod = () => this.pods.options()
    this.#connector = createConnector(withFolderProxy(folder, { ...options, pod, readOnly: options.dryRun }))
    this.probe = new DirectKubeletProbe(options.kubeletProxy, this.#connector.proxies, options.timeoutMs)
  }

  /** Connects to a node for as long as `work` takes, unless its connection is held. */
  async use<T>(spec: NodeSpec, work: (node: RemoteNode) => Promise<T>, options: LoginOptions = {}): Promise<T> {
    const held = this.#held.get(spec.name)
    if (held) return work(held)
    const node = await this.open(spec, options)
    try {
      return await work(node)
    } finally {
      await node.transport.close()
    }
  }

  /** Has `use` share this connection, until `release`. */
  hold(node: RemoteNode): void {
    this.#held.set(node.spec.name, node)
  }

  async release(node: RemoteNode): Promise<void> {
    if (this.#held.get(node.spec.name) === node) this.#held.delete(node.spec.name)
    await node.transport.close()
  }

  /** A new connection, which lasts until `release` or the end of the command. */
  async open(
    spec: NodeSpec,
    { anyMachine = false, holdMs = 0, again = false, state = this.folder.state.get(spec.name) }: LoginOptions = {},
  ): Promise<RemoteNode> {
    if (!hasLogin(spec)) throw noLoginError(spec)
    if (!again && this.#unreachable.has(spec.name)) throw this.#unreachable.get(spec.name)
    const { timeoutMs, progress, dryRun } = this.options
    let pin = anyMachine ? undefined : state.pin
    const start = (): Promise<Transport> => this.#connector.connect(this.#endpointOf(spec), pin)
    const connect = async (): Promise<Transport> => {
      const transport = await (this.usesPod(spec) ? this.#idlePods.lend(spec.name, pin, start) : start())
      pin = transport.identity
      return transport
    }
    progress.step(spec.name, 'connecting')
    // Long enough for the restart, two proofs and an undo.
    const leaseMs = holdMs + 6 * timeoutMs
    return RemoteNode.open(spec, this.folder.settingsOf(spec), { connect, timeoutMs, leaseMs }).catch(
      (error: unknown) => {
        if (dryRun && NO_ACCESS.includes(codeOf(error))) this.#unreachable.set(spec.name, error)
        throw error
      },
    )
  }

  usesPod({ via }: Pick<NodeSpec, 'via'>): boolean {
    return via === 'pod' || this.options.allByPod === true
  }

  isProxied(spec: NodeSpec): Promise<boolean> {
    return this.#connector.isProxied(this.#endpointOf(spec))
  }

  /** Two entries for one machine would overwrite each other's certificate for ever. */
  async refuseSharedTargets(chosen: readonly NodeSpec[], among = this.folder.nodes): Promise<void> {
    const names = new Set(namesOf(chosen))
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

  async close(): Promise<void> {
    await this.#connector.close()
    await this.pods.close()
  }

  #endpointOf(spec: NodeSpec): Endpoint {
    return this.folder.endpointOf(this.usesPod(spec) ? { ...spec, via: 'pod' } : spec)
  }
}
