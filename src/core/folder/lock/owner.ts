import { spawnSync } from 'node:child_process'
import { readFileSync, readlinkSync } from 'node:fs'
import { hostname } from 'node:os'
import * as z from 'zod/mini'
import { codeOf, tryOr } from '../../../lib/errors.js'

/** Identifies a process uniquely. A PID alone is reused, and means nothing on another machine or in a container. */
export const OWNER = z.object({
  host: z.string(),
  boot: z.string(),
  pidNamespace: z.string(),
  pid: z.int().check(z.positive()),
  started: z.string(),
})
export type Owner = z.infer<typeof OWNER>

const LINUX = process.platform === 'linux'
let self: Owner | undefined

export function thisProcess(): Owner {
  self ??= {
    host: hostname(),
    boot: LINUX ? readProc('sys/kernel/random/boot_id') : output('/usr/sbin/sysctl', '-n', 'kern.bootsessionuuid'),
    pidNamespace: tryOr('', () => readlinkSync('/proc/self/ns/pid')),
    pid: process.pid,
    started: inspect(process.pid).started,
  }
  return self
}

/** True only if that is certain. A process that cannot be seen from here counts as alive. */
export function isDead(owner: Owner): boolean {
  const here = thisProcess()
  if (differ(owner.boot, here.boot)) return owner.host === here.host
  if (owner.host !== here.host || owner.pidNamespace !== here.pidNamespace) return false
  try {
    process.kill(owner.pid, 0)
  } catch (error) {
    if (codeOf(error) === 'ESRCH') return true
  }
  const { state, started } = inspect(owner.pid)
  return state.startsWith('Z') || differ(started, owner.started)
}

/** True only if that is certain. */
export function isRunningHere(owner: Owner): boolean {
  const { host, pidNamespace } = thisProcess()
  return owner.host === host && owner.pidNamespace === pidNamespace && !isDead(owner)
}

function differ(one: string, other: string): boolean {
  return one !== '' && other !== '' && one !== other
}

function inspect(pid: number): { state: string; started: string } {
  if (LINUX) {
    // The command's name, in parentheses, may hold anything. After it come fields 3 (state) to 22 (start time).
    const stat = readProc(`${pid}/stat`)
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
    return { state: fields[0] ?? '', started: fields[19] ?? '' }
  }
  const [state = '', ...started] = output('/bin/ps', '-o', 'state=', '-o', 'lstart=', '-p', String(pid)).split(/\s+/)
  return { state, started: started.join(' ') }
}

function readProc(path: string): string {
  return tryOr('', () => readFileSync(`/proc/${path}`, 'utf8').trim())
}

function output(program: string, ...args: string[]): string {
  return tryOr('', () => spawnSync(program, args, { encoding: 'utf8', env: { LC_ALL: 'C', TZ: 'UTC' } }).stdout.trim())
}
