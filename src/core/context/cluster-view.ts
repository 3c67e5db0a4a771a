import { SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError, codeOf, InputError } from '../../lib/errors.js'
import { kubeconfigPaths } from '../../lib/kube/locate.js'
import type { KubeNode } from '../../lib/kube/nodes.js'
import { quoted } from '../../lib/text.js'
import { withSshHint } from '../../lib/transport/pod/failures.js'
import { matchesKey, parseCertificates } from '../../lib/x509/certificate.js'
import { findAliases } from '../folder/aliases.js'
import { readClusterRecord } from '../folder/cluster-record.js'
import type { ClusterFolder } from '../folder/folder.js'
import { hasLogin } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'
import { readClusterCas } from '../node/kubeconfig.js'
import type { RemoteNode } from '../node/remote-node.js'
import { type ClusterApi, isNamed, openClusterApi, pinCluster } from './cluster-api.js'
import type { ConnectOptions, NodeConnections } from './node-connections.js'

/** How long a job that can do without the API waits for its first answer. */
const FIRST_ANSWER_MS = 4 * SECOND
/** Each node that is down costs a timeout. */
const MAX_ASKED = 3

const otherCluster = (cause: string): InputError =>
  new InputError('other-cluster', cause, 'Name the cluster with --kubeconfig or --context.')

/** What one command knows of the cluster through its API. */
export class ClusterView {
  #state: ClusterApi | CertletError | undefined
  /** For entries that are recorded under an alias: the name of the Node. */
  #nodeNames: Map<string, string> | undefined

  constructor(
    private readonly folder: ClusterFolder,
    private readonly connections: NodeConnections,
    private readonly options: ConnectOptions,
  ) {}

  /** Set if there is a kubeconfig for this folder and its API answers. */
  get api(): ClusterApi | undefined {
    return this.#state instanceof CertletError ? undefined : this.#state
  }

  /** Set if there is such a kubeconfig, but the API could not be used. */
  get error(): CertletError | undefined {
    return this.#state instanceof CertletError ? this.#state : undefined
  }

  /**
   * Connects to the cluster that a flag names, that the folder is pinned to, or that a recorded node is shown to be in.
   * The shell's kubeconfig may point at any cluster, so it is not accepted without that proof, unless `anyCluster`.
   */
  async connect({ kube = this.options.kube, optional = false, anyCluster = false } = {}): Promise<ClusterApi> {
    const open = async (): Promise<ClusterApi> => {
      const api = await openClusterApi(this.folder, kube, optional ? FIRST_ANSWER_MS : undefined)
      this.#set(api)
      return api
    }
    const needsProof = !anyCluster && !this.#isKnown
    try {
      const api = await (needsProof ? this.#prove(open) : open())
      if (needsProof && !this.options.dryRun) await pinCluster(this.folder, api)
      this.connections.pods.accept(api.uid)
      return api
    } catch (error) {
      if (needsProof) this.close()
      throw error
    }
  }

  /** For a job that cannot do without pods. A folder with no nodes accepts any cluster. */
  async connectForPods(): Promise<ClusterApi> {
    const anyCluster = this.folder.nodes.length === 0
    return this.api ?? this.connect({ anyCluster }).catch((error: unknown) => Promise.reject(withSshHint(error)))
  }

  /** For a job that must also work with no kubeconfig, or with the API down. */
  async tryConnect(timeoutMs = this.options.kube.timeoutMs): Promise<void> {
    const kube = { ...this.options.kube, timeoutMs }
    if (!isNamed(kube) && kubeconfigPaths(undefined).length === 0) return
    await this.connect({ kube, optional: true }).catch((error: unknown) => {
      if (error instanceof InputError && !this.#isKnown) return
      if (error instanceof InputError && (isNamed(kube) || codeOf(error) === 'other-cluster')) throw error
      this.#set(asCertletError(error))
    })
  }

  /** For a command that has reached the API in a way of its own. */
  adopt(api: ClusterApi): void {
    this.#set(api)
  }

  /** The Node of a folder's entry, if the API was asked and has one. */
  node(name: string): KubeNode | undefined {
    if (!this.api) return undefined
    const { nodes } = this.api
    if (!this.#nodeNames) {
      const aliases = findAliases(this.folder.nodes, [...nodes.values()], (spec) => this.folder.addressesOf(spec))
      this.#nodeNames = new Map([...aliases].map(([nodeName, spec]) => [spec.name, nodeName]))
    }
    return nodes.get(this.#nodeNames.get(name) ?? name)
  }

  close(): void {
    this.#set(undefined)
  }

  get #isKnown(): boolean {
    return isNamed(this.options.kube) || readClusterRecord(this.folder.dir) !== undefined
  }

  #set(state: ClusterApi | CertletError | undefined): void {
    if (this.api && this.api.client !== this.options.kube.client) this.api.client.close()
    this.#state = state
    this.#nodeNames = undefined
  }

  /** The API is not contacted until a node has shown its CA, since a login there may open a browser. */
  async #prove(open: () => Promise<ClusterApi>): Promise<ClusterApi> {
    const { loadKubeconfig } = await import('../../lib/kube/kubeconfig.js')
    const { context, tls } = await loadKubeconfig(this.options.kube)
    const subject = `context ${quoted(context)}`
    const cas = parseCertificates(tls.ca ?? '')
    let api: ClusterApi | undefined
    let whyUnproven = cas.length === 0 ? 'it names no CA' : 'the folder has no node that certlet logs in to'
    // A pod would run in the very cluster that is in doubt.
    const askable = this.folder.nodes.filter((spec) => hasLogin(spec) && !this.connections.usesPod(spec))
    for (const spec of cas.length === 0 ? [] : likeliestMembers(askable, this.folder)) {
      const member = await this.connections.use(spec, readMembership).catch(asCertletError)
      this.options.progress.finish(spec.name)
      if (member instanceof CertletError) whyUnproven = `${spec.name}: ${member.message}`
      else if (member.clusterCas.length === 0) whyUnproven = `${spec.name} has not joined a cluster`
      else if (!member.clusterCas.some((own) => cas.some(({ publicKey }) => matchesKey(own, publicKey)))) {
        throw otherCluster(`${subject} has another CA than the cluster that ${spec.name} is in`)
      } else {
        api ??= await open()
        if (hasNodeOf(api, spec.name, member.bootId)) return api
        whyUnproven = `${spec.name} is not one of its Nodes`
      }
    }
    throw otherCluster(`nothing shows that ${subject} is this folder's cluster: ${whyUnproven}`)
  }
}

function likeliestMembers(nodes: readonly NodeSpec[], { state }: ClusterFolder): NodeSpec[] {
  const rank = ({ name, role }: NodeSpec): number =>
    (state.get(name).pin === undefined ? 2 : 0) + (role === 'control-plane' ? 0 : 1)
  return nodes.toSorted((a, b) => rank(a) - rank(b)).slice(0, MAX_ASKED)
}

/** Clusters can share a CA and their nodes' names, but not a running machine. */
function hasNodeOf({ nodes }: ClusterApi, name: string, bootId: string | undefined): boolean {
  return bootId === undefined ? nodes.has(name) : [...nodes.values()].some((node) => node.bootId === bootId)
}

export async function readMembership(node: RemoteNode) {
  const reply = await node.run({ entry: 'inspect_membership', uses: ['membership'] })
  return {
    /** The CAs by which its kubelet verifies the API server. Empty on a machine that has not joined. */
    clusterCas: readClusterCas(reply.about('kubeconfig')),
    /** New at each boot, and published by the kubelet in its Node. */
    bootId: reply.text('boot-id'),
  }
}
