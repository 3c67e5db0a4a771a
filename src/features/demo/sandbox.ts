import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import type { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import ssh2 from 'ssh2'
import { listTemplates, readTemplate } from '../../lib/templates.js'
import { KubeadmCluster } from './kubeadm/cluster.js'
import { LOOPBACK } from './listener.js'
import { SandboxNode } from './node.js'
import { Ports } from './ports.js'
import { Spawner } from './spawner.js'
import { newSshKey } from './ssh-key.js'
import { serveSystemctl } from './systemctl.js'

/** Nodes on loopback ports that run certlet's real scripts as the current user, all within one temporary folder. */
export class Sandbox {
  readonly folder = realpathSync(mkdtempSync(join(tmpdir(), 'certlet-sandbox-')))
  /** An operator's HOME, whose SSH config has an entry for each node. */
  readonly home = join(this.folder, 'home')
  readonly nodes: SandboxNode[] = []
  cluster: KubeadmCluster | undefined
  private readonly ports = new Ports()
  private requests: Socket | undefined

  private constructor(private readonly spawner: Spawner) {}

  /**
   * With `controlPlanes`, the nodes are a kubeadm cluster, and that many of the first are its control planes.
   * After `close`, the spawner can serve another sandbox.
   */
  static async start(count: number, { controlPlanes = 0, spawner = new Spawner() } = {}): Promise<Sandbox> {
    const sandbox = new Sandbox(spawner)
    try {
      await sandbox.boot(count, controlPlanes)
      return sandbox
    } catch (error) {
      await sandbox.close()
      throw error
    }
  }

  async close(): Promise<void> {
    this.requests?.destroy()
    await Promise.all(this.nodes.map((node) => node.sshd.listener.close()))
    await this.spawner.killCommands()
    await Promise.allSettled(this.nodes.map((node) => node.kubelet.stop()))
    await this.cluster?.stop()
    await this.ports.release()
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 })
  }

  private async boot(count: number, controlPlanes: number): Promise<void> {
    const clientKey = newSshKey()
    const authorizedKey = ssh2.utils.parseKey(clientKey.public)
    if (authorizedKey instanceof Error) throw authorizedKey
    const path = `${this.installStandIns()}:${process.env.PATH ?? '/usr/bin:/bin'}`
    for (let index = 0; index < count; index++) {
      const node = new SandboxNode(index, { folder: this.folder, path, authorizedKey, spawner: this.spawner })
      this.nodes.push(node)
      await this.ports.assign(node.sshd.listener)
      await this.ports.assign(node.kubelet.listener)
    }
    if (controlPlanes > 0) {
      this.cluster = await KubeadmCluster.create(this.nodes, controlPlanes)
      await this.cluster.start(this.ports)
    }
    for (const node of this.nodes) await node.kubelet.start()
    this.requests = serveSystemctl(this.folder, new Map(this.nodes.map((node) => [node.name, node])))
    this.writeSshConfig(clientKey.private)
  }

  private installStandIns(): string {
    const bin = join(this.folder, 'bin')
    mkdirSync(bin)
    for (const path of listTemplates('sandbox/bin')) {
      writeFileSync(join(bin, basename(path)), readTemplate(path), { mode: 0o755 })
    }
    return bin
  }

  private writeSshConfig(privateKey: string): void {
    const folder = join(this.home, '.ssh')
    mkdirSync(folder, { recursive: true, mode: 0o700 })
    const write = (name: string, lines: string[]) =>
      writeFileSync(join(folder, name), `${lines.join('\n')}\n`, { mode: 0o600 })
    write('id_ed25519', [privateKey.trimEnd()])
    write(
      'known_hosts',
      this.nodes.map((node) => `[${LOOPBACK}]:${node.sshPort} ${node.sshd.hostKey.public}`),
    )
    // certlet logs in to a cluster's other nodes at their Nodes' addresses.
    const aliases = ({ name, address }: SandboxNode) => (this.cluster ? `${name} ${address}` : name)
    // Absolute paths, because OpenSSH takes ~ from the password database and not from HOME.
    write('config', [
      ...this.nodes.map((node) => `Host ${aliases(node)}\n  HostName ${LOOPBACK}\n  Port ${node.sshPort}`),
      'Host *',
      '  User root',
      `  IdentityFile "${join(folder, 'id_ed25519')}"`,
      `  UserKnownHostsFile "${join(folder, 'known_hosts')}"`,
    ])
  }
}
