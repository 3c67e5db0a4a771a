import { namesOf } from '../../../lib/collections.js'
import { readTemplate } from '../../../lib/templates.js'
import type { Pair } from '../kubelet.js'
import { DEFAULT_CONFIG, KUBELET_CONFIG, type Machine } from '../machine.js'
import type { SandboxNode } from '../node.js'
import type { ApiServer } from './api-server.js'
import { type Cas, hasExpired, isAccepted, issuePair, type LeafName, type Profile, profilesOf } from './certificates.js'
import type { Controller } from './controller.js'
import type { Etcd } from './etcd.js'
import { CLUSTER_CA, KUBERNETES, KubeadmFiles, toYaml } from './files.js'
import type { Host, StaticPod } from './static-pod.js'

export interface ControlPlane {
  etcd: Etcd
  apiServer: ApiServer
  controllerManager: Controller
  scheduler: Controller
}

export interface ReissueOptions extends Partial<Profile> {
  /** Of a year. Below zero, it has expired. */
  daysLeft?: number
  /** Puts the kubelet's login in kubelet.conf, as kubeadm did before 1.17. */
  isEmbedded?: boolean
}

/** A sandbox node in a cluster. */
export class Member implements Host {
  readonly name: string
  readonly address: string
  readonly machine: Machine
  readonly files: KubeadmFiles
  /** Undefined on a worker. */
  controlPlane: ControlPlane | undefined
  /** The URL of the cluster's first API server. */
  endpoint = ''
  /** The API server that its kubelet logs in to. */
  apiServer: ApiServer | undefined
  private kubeletLogin: Pair | undefined

  constructor(
    readonly node: SandboxNode,
    readonly cas: Cas,
  ) {
    this.name = node.name
    this.address = node.address
    this.machine = node.machine
    this.files = new KubeadmFiles(node.machine, cas)
  }

  get pods(): StaticPod[] {
    return Object.values(this.controlPlane ?? {})
  }

  get leafNames(): LeafName[] {
    return this.controlPlane ? (Object.keys(profilesOf(this)) as LeafName[]) : ['kubelet.conf']
  }

  /** Whether its kubelet runs with a login that the cluster accepts. */
  get isLoggedIn(): boolean {
    return this.node.kubelet.running !== undefined && isAccepted(this.kubeletLogin?.cert, this.apiServer?.clientCas)
  }

  /** Does what `kubeadm init` or `kubeadm join` does. The processes seem to have run for a while. */
  async install(first: ApiServer): Promise<void> {
    this.endpoint = first.url
    this.apiServer = this.controlPlane?.apiServer ?? first
    this.files.writeCas(this.controlPlane !== undefined)
    for (const name of this.leafNames) await this.reissue(name)
    for (const pod of this.pods) pod.writeManifest()
    this.files.write('bin/kill', readTemplate('sandbox/kill'), 0o755)
    this.node.kill = (pid) => this.kill(pid)
    this.configureKubelet()
    this.machine.processAge = 1800
    await this.node.kubelet.start()
    this.machine.processAge = 0
  }

  /** Writes a new pair, dated before every process's start. */
  async reissue(name: LeafName, { daysLeft = 300, isEmbedded, ...profile }: ReissueOptions = {}): Promise<void> {
    const pair = await issuePair(this.cas, { ...profilesOf(this)[name], ...profile }, daysLeft)
    const ownServer = name.endsWith('admin.conf') ? undefined : this.controlPlane?.apiServer.url
    this.files.writeLeaf(name, pair, ownServer ?? this.endpoint, isEmbedded)
  }

  /** Gives every certificate this many days, as if the processes had held them from their start. */
  async age(daysLeft: number): Promise<void> {
    for (const name of this.leafNames) await this.reissue(name, { daysLeft })
    for (const pod of this.pods) pod.readLeaves()
    this.readLogin()
  }

  async reboot(): Promise<void> {
    await this.node.kubelet.stop()
    await this.stopPods()
    await this.node.kubelet.start()
  }

  /** Whether its kubelet accepts this client. It reloads its CA file. */
  accepts(client: string | undefined): boolean {
    return isAccepted(client, this.files.readBundle(CLUSTER_CA))
  }

  async stopPods(): Promise<void> {
    await Promise.all(this.pods.map((pod) => pod.stop()))
  }

  private configureKubelet(): void {
    const { kubelet } = this.node
    const config = {
      authentication: { x509: { clientCAFile: CLUSTER_CA } },
      port: kubelet.listener.port,
      rotateCertificates: true,
      staticPodPath: `${KUBERNETES}/manifests`,
    }
    this.files.write(KUBELET_CONFIG, DEFAULT_CONFIG + toYaml(config), 0o644)
    kubelet.args.push(
      `--bootstrap-kubeconfig=${KUBERNETES}/bootstrap-kubelet.conf`,
      `--kubeconfig=${KUBERNETES}/kubelet.conf`,
    )
    kubelet.cluster = {
      readLogin: () => this.readLogin(),
      startStaticPods: () => this.startPods(),
      podNames: () => namesOf(this.pods),
      accepts: (client) => this.accepts(client),
    }
  }

  private readLogin(): boolean {
    this.kubeletLogin = this.files.readLeaf('kubelet.conf')
    return this.kubeletLogin !== undefined && !hasExpired(this.kubeletLogin.cert)
  }

  private async startPods(): Promise<void> {
    for (const pod of this.pods) await pod.start()
  }

  /** Only a running kubelet starts the process again. */
  private async kill(pid: number): Promise<void> {
    const pod = this.pods.find((each) => each.pid === pid)
    await pod?.stop()
    if (this.node.kubelet.running) await pod?.start()
  }
}
