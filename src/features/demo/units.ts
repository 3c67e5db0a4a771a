import { existsSync, readdirSync, readFileSync } from 'node:fs'
import type { Machine } from './machine.js'

/** A stand-in for systemd's units: their drop-ins as of the last reload, and the environment that those set. */
export class Units {
  /** Each unit's EnvironmentFiles. */
  private readonly files = new Map<string, string[]>([['kubelet', []]])
  /** Each container runtime's PID. A runtime exists only as an entry in /proc. */
  private readonly runtimes = new Map<string, number>()
  private lastPid = 500_000

  constructor(private readonly machine: Machine) {}

  addRuntime(unit: string): void {
    this.files.set(unit, [])
    this.reload()
    this.restartRuntime(unit)
  }

  reload(): void {
    for (const unit of this.files.keys()) {
      const folder = `/etc/systemd/system/${unit}.service.d`
      const names = existsSync(this.machine.path(folder)) ? readdirSync(this.machine.path(folder)) : []
      const dropIns = names.filter((name) => name.endsWith('.conf')).map((name) => `${folder}/${name}`)
      const files = dropIns
        .sort()
        .flatMap((path) => this.matches(path, /^EnvironmentFile=-?(.+)$/gm).map(([file]) => file ?? ''))
      this.files.set(unit, files)
      const properties = [
        'KillMode=process',
        `DropInPaths=${dropIns.join(' ')}`,
        ...files.map((file) => `EnvironmentFiles=${file}`),
      ]
      this.machine.write(`run/${unit}.properties`, `${properties.join('\n')}\n`)
    }
  }

  /** The variables that the unit would get if it started now. */
  environment(unit: string): Record<string, string> {
    const assignments = (this.files.get(unit) ?? []).flatMap((file) => this.matches(file, /^(\w+)=(['"]?)(.*)\2$/gm))
    return Object.fromEntries(assignments.map(([name, , value]) => [name, value]))
  }

  restartRuntime(unit: string): void {
    const old = this.runtimes.get(unit)
    if (old) this.machine.removeProcess(unit, old)
    this.runtimes.set(unit, ++this.lastPid)
    this.machine.addProcess(unit, this.lastPid, [unit], this.environment(unit))
  }

  private matches(path: string, pattern: RegExp): string[][] {
    const file = this.machine.path(path)
    return existsSync(file) ? [...readFileSync(file, 'utf8').matchAll(pattern)].map((match) => match.slice(1)) : []
  }
}
