// Which of a node's processes is a component. Its flags decide where new keys are written, and anyone on the node can
// start a process with a component's name.
import { posix } from 'node:path'
import type { Reply } from '../../../core/node/reply.js'
import type { StaticPod } from '../../../core/node/static-pods.js'
import { hostPathOf } from '../../../lib/kube/container.js'
import { type Flags, readFlags } from './flags.js'
import { dateIn } from './reported.js'

export interface Process {
  pid: number
  program: string
  startedAt: Date | undefined
  flags: Flags
  isInPod: boolean
  unit: string | undefined
}

const FILE_FLAG = /(file|certificate|cert|key|kubeconfig)$/

const commandLineIn = (reply: Reply): string[] => (reply.text('arguments') ?? '').split('\n')
export const flagsIn = (reply: Reply): Flags => readFlags(commandLineIn(reply), reply.text('environment'))

/** Only those that root, the kubelet or the program's own unit has started. */
export function readProcesses(reply: Reply): Process[] {
  const pids = reply.all('process').filter((pid) => /^[1-9]\d{0,9}$/.test(pid))
  return pids.flatMap((pid) => readProcess(Number(pid), reply.about(pid)) ?? [])
}

function readProcess(pid: number, reply: Reply): Process | undefined {
  const program = posix.basename(commandLineIn(reply)[0] ?? '')
  const cgroup = reply.text('cgroup') ?? ''
  const isInPod = cgroup.includes('kubepods')
  const unit = /\/system\.slice\/(?:.*\/)?(\w[\w@.:-]*)\.service$/m.exec(cgroup)?.[1]
  // Under user.slice, users name their own cgroups.
  const isManaged = !cgroup.includes('/user.slice/') && (isInPod || unit?.includes(program) === true)
  if (reply.text('uid') !== '0' && !isManaged) return undefined
  return { pid, program, startedAt: dateIn(reply, 'started'), flags: flagsIn(reply), isInPod, unit }
}

/** Another pod on the host's network may name files of its own, which this static pod could not read. */
export function readsOnlyFilesOf({ flags }: Process, { spec, container }: StaticPod, declared: Flags): boolean {
  return [...flags]
    .filter(([flag, value]) => FILE_FLAG.test(flag) && value !== '' && value !== declared.get(flag))
    .every(([, value]) => hostPathOf(spec, container, posix.resolve('/', value)) !== undefined)
}

/** The one whose flags are most like those declared; among equals, the oldest. */
export function closestProcess(processes: readonly Process[], declared: Flags = new Map()): Process | undefined {
  const likeness = ({ flags }: Process): number =>
    [...declared].filter(([key, value]) => flags.get(key) === value).length
  return processes.toSorted((a, b) => likeness(b) - likeness(a) || Number(a.startedAt) - Number(b.startedAt))[0]
}
