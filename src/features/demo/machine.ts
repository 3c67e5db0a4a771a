import { randomBytes } from 'node:crypto'
import { mkdirSync, renameSync, rmSync, symlinkSync, utimesSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'

export const KUBELET_BINARY = 'usr/bin/kubelet'
export const KUBELET_CONFIG = 'var/lib/kubelet/config.yaml'
export const DEFAULT_CONFIG = 'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n'

const TCP_HEADER = '  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n'

/** An address with its prefix length, on eth0 unless told otherwise. `flags` are ip's, such as "temporary". */
interface InterfaceAddress {
  cidr: string
  device?: string
  scope?: string
  flags?: string
}

/** A folder with the files of a Linux machine that the node scripts read. */
export class Machine {
  /** In seconds. An hour back leaves room for files that are older than the kubelet's process. */
  readonly bootTime = Math.floor(Date.now() / 1000) - 3600
  /** How many seconds ago a process that is added now seems to have started. */
  processAge = 0

  constructor(
    readonly root: string,
    hostname: string,
  ) {
    mkdirSync(this.path('tmp'), { recursive: true })
    this.write('proc/stat', `cpu  0 0 0 0 0 0 0 0 0 0\nbtime ${this.bootTime}\n`)
    this.write('etc/hostname', `${hostname}\n`)
    this.write('etc/machine-id', `${randomBytes(16).toString('hex')}\n`)
    this.write(KUBELET_CONFIG, DEFAULT_CONFIG)
    this.installKubelet('v1.34.3')
    this.setKubeletFileTimes(this.bootTime)
  }

  path(relative: string): string {
    return join(this.root, relative)
  }

  /** Replaces the file atomically, because a node script may be reading it. */
  write(relative: string, content: string, mode = 0o644): void {
    const path = this.path(relative)
    mkdirSync(dirname(path), { recursive: true })
    writeFileSync(`${path}.new`, content, { mode })
    renameSync(`${path}.new`, path)
  }

  installKubelet(version: string): void {
    this.write(KUBELET_BINARY, `#!/bin/sh\necho 'Kubernetes ${version}'\n`, 0o755)
  }

  setKubeletFileTimes(seconds: number): void {
    for (const file of [KUBELET_BINARY, KUBELET_CONFIG]) utimesSync(this.path(file), seconds, seconds)
  }

  /** Sets what `ip -o addr show` prints after the loopback lines. */
  setAddresses(addresses: readonly InterfaceAddress[]): void {
    const loopback = ['127.0.0.1/8', '::1/128'].map((cidr) => ({ cidr, device: 'lo', scope: 'host' }))
    const devices: string[] = []
    const line = ({ cidr, device = 'eth0', scope = 'global', flags }: InterfaceAddress): string => {
      if (!devices.includes(device)) devices.push(device)
      const [family, label] = cidr.includes(':') ? ['inet6', ''] : ['inet', device]
      const address = `${family} ${cidr} scope ${scope} ${flags ? `${flags} ` : ''}${label}`
      return `${devices.indexOf(device) + 1}: ${device}    ${address}\\       valid_lft forever preferred_lft forever\n`
    }
    this.write('addresses', [...loopback, ...addresses].map(line).join(''))
  }

  /** Adds a process to /proc, as the unit's main process. */
  addProcess(unit: string, pid: number, argv: readonly string[], environment: Record<string, string>): void {
    const startTicks = Math.floor(Date.now() / 10) - (this.bootTime + this.processAge) * 100
    const joined = (items: readonly string[]): string => items.map((item) => `${item}\0`).join('')
    const variables = Object.entries(environment).map(([name, value]) => `${name}=${value}`)
    this.write(`proc/${pid}/cmdline`, joined(argv))
    if (variables.length > 0) this.write(`proc/${pid}/environ`, joined(variables), 0o400)
    // The kernel keeps 15 characters of a process's name.
    const name = unit.slice(0, 15)
    this.write(`proc/${pid}/comm`, `${name}\n`)
    this.write(`proc/${pid}/status`, 'Uid:\t0\t0\t0\t0\n')
    this.write(
      `proc/${pid}/stat`,
      `${pid} (${name}) S 1 ${pid} ${pid} 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 12 0 ${startTicks}${' 0'.repeat(30)}\n`,
    )
    if (unit === 'kubelet') symlinkSync(this.path(KUBELET_BINARY), this.path(`proc/${pid}/exe`))
    this.write(`run/${unit}.pid`, `${pid}\n`)
  }

  removeProcess(unit: string, pid: number): void {
    this.write(`run/${unit}.pid`, '0\n')
    rmSync(this.path(`proc/${pid}`), { recursive: true, force: true })
  }

  addKubelet(pid: number, args: readonly string[], port: number, environment: Record<string, string>): void {
    const hexPort = port.toString(16).toUpperCase().padStart(4, '0')
    const socket = `0100007F:${hexPort} 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 ${pid}`
    this.addProcess('kubelet', pid, [`/${KUBELET_BINARY}`, ...args], environment)
    this.write('proc/net/tcp', `${TCP_HEADER}   0: ${socket} 1 0000000000000000 100 0 0 10 0\n`)
  }

  removeKubelet(pid: number): void {
    this.write('proc/net/tcp', TCP_HEADER)
    this.removeProcess('kubelet', pid)
  }
}
