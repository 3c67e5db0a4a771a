import { join } from 'node:path'
import type { ParsedKey } from 'ssh2'
import { Kubelet } from './kubelet.js'
import { LOOPBACK } from './listener.js'
import { Machine } from './machine.js'
import type { Spawner } from './spawner.js'
import { Sshd } from './sshd.js'
import { Units } from './units.js'

/** What the nodes of one sandbox have in common. */
interface SandboxResources {
  folder: string
  path: string
  authorizedKey: ParsedKey
  spawner: Spawner
}

/** A stand-in machine with an SSH server and a kubelet. */
export class SandboxNode {
  readonly name: string
  /** From the range reserved for benchmarks. The node reports it, and nothing connects to it. */
  readonly address: string
  readonly machine: Machine
  readonly units: Units
  readonly kubelet: Kubelet
  readonly sshd: Sshd
  /** The environment of its commands. */
  readonly env: Record<string, string>
  /** How often a command has restarted the kubelet. */
  restarts = 0
  /** Ends one of a control plane's processes. */
  kill = async (_pid: number): Promise<void> => {}

  constructor(index: number, shared: SandboxResources) {
    this.name = `node-${index + 1}`
    this.address = `198.18.${Math.floor(index / 200)}.${(index % 200) + 11}`
    const root = join(shared.folder, 'nodes', this.name)
    this.machine = new Machine(root, this.name)
    this.machine.setAddresses([{ cidr: `${this.address}/15` }])
    this.units = new Units(this.machine)
    this.kubelet = new Kubelet(this.machine, this.name, this.units)
    this.env = {
      CERTLET_SANDBOX_ROOT: root,
      CERTLET_SANDBOX_RELOAD_DELAYS: '',
      HOME: root,
      TMPDIR: join(root, 'tmp'),
      PATH: shared.path,
    }
    const ownNames = [LOOPBACK, '::1', 'localhost', this.name, this.address]
    this.sshd = new Sshd({
      authorizedKey: shared.authorizedKey,
      run: (command, channel) => shared.spawner.run({ command, cwd: root, env: this.env }, channel),
      forwardPort: (host, port) => (ownNames.includes(host) && port === this.kubeletPort ? port : undefined),
    })
  }

  get sshPort(): number {
    return this.sshd.listener.port
  }

  get kubeletPort(): number {
    return this.kubelet.listener.port
  }

  async systemctl(verb: string, unit: string): Promise<void> {
    if (verb === 'daemon-reload') return this.units.reload()
    if (verb === 'kill') return this.kill(Number(unit))
    if (unit !== 'kubelet') return this.units.restartRuntime(unit)
    if (verb === 'restart') this.restarts++
    if (verb === 'restart' || verb === 'start' || verb === 'stop') await this.kubelet[verb]()
  }
}
