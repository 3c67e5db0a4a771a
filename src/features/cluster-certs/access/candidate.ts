import type { NodeSpec } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { caRecordOf } from '../ca/store.js'
import { inspectPki } from '../inventory/inspect.js'
import { nodeOfLogin, requireEarlierLogin } from '../issue/earlier-key.js'
import { caCertificatesOf, clusterCasOf, leafOf } from '../lookup.js'
import type { NodePki } from '../model.js'
import type { Target } from './discover.js'
import type { ClusterContext } from './flags.js'
import { describeHost, type Host, Lease } from './lease.js'
import { type Member, refuseOtherKind } from './member.js'

/** Until a rotation ends, a kubelet may get its login from either CA. A stolen CA vouches for nobody. */
function loginCasOf(members: readonly Member[]): Certificate[] {
  const rotation = caRecordOf(members)?.rotation
  const pair = rotation?.path === 'cross-signed' ? rotation.cas.find(({ name }) => name === 'ca') : undefined
  return [...clusterCasOf(members), ...(pair ? [pair.from, pair.to] : [])]
}

/** A host on its way to being a member. After a step has failed the others do nothing, and `asMember` throws. */
export class Candidate {
  #node: RemoteNode | undefined
  #lease: Lease | undefined
  #host: Host | undefined
  #pki: NodePki | undefined
  #error: CertletError | undefined

  /** `learned` is for one that the cluster's Nodes led to. */
  constructor(
    private readonly context: ClusterContext,
    readonly spec: NodeSpec,
    private readonly learned?: Target,
  ) {}

  /** By host key, which does not depend on how a host was named. */
  static compare(one: Candidate, other: Candidate): number {
    return (one.#node?.transport.identity ?? '').localeCompare(other.#node?.transport.identity ?? '', 'en')
  }

  get isClaim(): boolean {
    return this.learned?.isClaim === true
  }

  async connect(): Promise<void> {
    this.#node = await this.context.connections.open(this.spec).catch((error: unknown) => this.#fail(error))
  }

  /** Throws if another run has the node. */
  async lock(): Promise<void> {
    await this.#step(async (node) => {
      this.#lease = new Lease(node)
      this.#host = await this.#lease.take()
    })
    if (this.#error?.code !== 'busy') return
    throw new CertletError('busy', `${this.spec.name}: ${this.#error.message}`, this.#error.hint)
  }

  async renewLease(): Promise<void> {
    await this.#lease?.renew()
  }

  async inspect(members: readonly Member[]): Promise<void> {
    await this.#step(async (node) => {
      this.context.progress.step(this.spec.name, 'reading')
      this.#host ??= await describeHost(node)
      const pki = await this.#read(node)
      if (this.learned?.isClaim) await requireEarlierLogin(node, pki, this.learned.nodeName, loginCasOf(members))
      this.#pki = pki
    })
    this.context.progress.finish(this.spec.name)
  }

  asMember(purpose: { toChange: boolean }): Member {
    const [node, pki] = [this.#node, this.#pki]
    if (!node || !pki) throw this.#error
    refuseOtherKind(this.spec.name, pki, purpose)
    const login = leafOf(pki, 'kubelet.conf')
    const reported = pki.facts.kubelet.nodeName ?? this.#host?.hostname
    const nodeName =
      this.learned?.nodeName ??
      (login && nodeOfLogin(login, caCertificatesOf(pki, 'ca'))) ??
      (this.#isRecorded ? undefined : reported) ??
      this.spec.name
    if (!this.#isRecorded) node.spec = { ...this.spec, name: nodeName }
    return { spec: node.spec, node, pki, nodeName, isClaim: this.isClaim, unfinishedSince: this.#host?.unfinishedSince }
  }

  async close(): Promise<void> {
    await this.#lease?.release()
    if (this.#node) await this.context.connections.release(this.#node)
    this.#node = undefined
  }

  get #isRecorded(): boolean {
    return this.context.folder.find(this.spec.name) !== undefined
  }

  /** Without an entry in a folder, only the host can say which port its kubelet has. */
  async #read(node: RemoteNode): Promise<NodePki> {
    const pki = await inspectPki(node, 'control-plane')
    const kubeletPort = pki.facts.kubelet.configuredPort
    if (this.#isRecorded || kubeletPort === node.settings.kubeletPort) return pki
    node.settings = { ...node.settings, kubeletPort }
    return inspectPki(node, 'control-plane')
  }

  async #step(work: (node: RemoteNode) => Promise<void>): Promise<void> {
    if (this.#node && !this.#error) await work(this.#node).catch((error: unknown) => this.#fail(error))
  }

  #fail(error: unknown): undefined {
    this.#error = asCertletError(error)
    return undefined
  }
}
