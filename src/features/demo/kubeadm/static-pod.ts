import type { Pair } from '../kubelet.js'
import type { Listener } from '../listener.js'
import type { Machine } from '../machine.js'
import type { LeafName } from './certificates.js'
import { KUBERNETES, type KubeadmFiles, toYaml } from './files.js'

/** The node that a static pod runs on. */
export interface Host {
  name: string
  address: string
  machine: Machine
  files: KubeadmFiles
}

/** A control plane's process: its manifest, its entry in /proc, its ports, and the certificates that it holds. */
export abstract class StaticPod {
  pid: number | undefined
  /** Counts its processes. */
  starts = 0
  /** If false, it keeps the pairs that it read at its start. */
  reloads = true
  /** Asked before each start. */
  canStart = (): boolean => true
  abstract readonly listeners: readonly Listener[]
  /** It exits at its start if one of these cannot be read. */
  protected abstract readonly leaves: readonly LeafName[]
  /** The host's paths that its container sees. */
  protected abstract readonly mounts: readonly string[]
  /** The CA files that it reads at its start. */
  protected readonly bundles: readonly string[] = []
  private readonly held = new Map<LeafName, Pair | undefined>()
  private readonly heldBundles = new Map<string, string | undefined>()

  constructor(
    readonly name: string,
    private readonly firstPid: number,
    protected readonly host: Host,
  ) {}

  protected abstract flags(): Record<string, string | number>

  writeManifest(): void {
    const container = {
      command: this.command(),
      name: this.name,
      volumeMounts: this.mounts.map((mountPath, index) => ({ mountPath, name: `mount-${index}` })),
    }
    const volumes = this.mounts.map((path, index) => ({ hostPath: { path }, name: `mount-${index}` }))
    const metadata = { labels: { component: this.name }, name: this.name, namespace: 'kube-system' }
    const pod = {
      apiVersion: 'v1',
      kind: 'Pod',
      metadata,
      spec: { containers: [container], hostNetwork: true, volumes },
    }
    this.host.files.write(this.manifestPath, toYaml(pod))
  }

  async start(): Promise<void> {
    if (this.pid || !this.canStart() || !this.readLeaves()) return
    for (const path of this.bundles) this.heldBundles.set(path, this.host.files.readBundle(path))
    await Promise.all(this.listeners.map((listener) => listener.open()))
    this.pid = this.firstPid + ++this.starts
    this.host.machine.addProcess(this.name, this.pid, this.command(), {})
  }

  async stop(): Promise<void> {
    if (this.pid) this.host.machine.removeProcess(this.name, this.pid)
    this.pid = undefined
    await Promise.all(this.listeners.map((listener) => listener.close()))
  }

  /** Returns whether all could be read. */
  readLeaves(): boolean {
    for (const name of this.leaves) this.held.set(name, this.host.files.readLeaf(name))
    return this.leaves.every((name) => this.held.get(name))
  }

  /** The pair that the process uses now. While the files do not match, it keeps the one it has. */
  pair(name: LeafName): Pair | undefined {
    if (!this.pid) return undefined
    if (this.reloads) this.held.set(name, this.host.files.readLeaf(name) ?? this.held.get(name))
    return this.held.get(name)
  }

  /** A CA file as the process holds it. If it is `reloaded`, a file that cannot be read leaves the last one in use. */
  protected bundle(path: string, { reloaded = false } = {}): string | undefined {
    if (reloaded) this.heldBundles.set(path, this.host.files.readBundle(path) ?? this.heldBundles.get(path))
    return this.heldBundles.get(path)
  }

  protected get manifestPath(): string {
    return `${KUBERNETES}/manifests/${this.name}.yaml`
  }

  protected command(): string[] {
    return [this.name, ...Object.entries(this.flags()).map(([flag, value]) => `--${flag}=${value}`)]
  }
}
