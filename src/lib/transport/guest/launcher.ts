import * as z from 'zod/mini'
import { parseJson } from '../../parse-json.js'
import { lastLines } from '../failures.js'
import type { Deadline } from './exec.js'
import { guestUnreachable } from './failures.js'
import type { Kubectl } from './kubectl.js'

/** The pod in which a virtual machine runs now. */
export interface Launcher {
  pod: string
  /** Whether libvirt runs there as root. */
  asRoot: boolean
  /** Whether the machine may leave this pod at any moment. */
  migrating: boolean
}

const text = z.optional(z.string())
const flag = z.optional(z.boolean())
const identifier = z.string().check(z.regex(/^[a-z0-9][a-z0-9.-]*$/i))

const instance = z.object({
  metadata: z.object({ uid: identifier }),
  status: z.optional(
    z.object({
      phase: text,
      nodeName: text,
      runtimeUser: z.optional(z.number()),
      migrationState: z.optional(z.object({ completed: flag, failed: flag })),
    }),
  ),
})

const pods = z.object({
  items: z.array(
    z.object({
      metadata: z.object({ name: identifier, creationTimestamp: text }),
      spec: z.optional(z.object({ nodeName: text })),
      status: z.optional(z.object({ phase: text })),
    }),
  ),
})

export async function findLauncher(
  kubectl: Kubectl,
  target: string,
  vmi: string,
  deadline: Deadline,
): Promise<Launcher> {
  const missing = (reason: string) =>
    guestUnreachable(target, reason, 'Check --target and --infra-kubeconfig, and that the virtual machine is running.')
  const get = async <T>(shape: z.ZodMiniType<T>, ...what: string[]): Promise<T> => {
    const { exitCode, stdout, stderr } = await kubectl.run(['get', ...what, '-o', 'json'], deadline)
    const { data } = shape.safeParse(parseJson(stdout))
    if (exitCode !== 0 || data === undefined)
      throw missing(lastLines(stderr, 1) || "kubectl's output is not the expected JSON")
    return data
  }
  const { metadata, status = {} } = await get(instance, 'virtualmachineinstances.kubevirt.io', vmi)
  if (status.phase !== 'Running') throw missing(`the virtual machine is ${lastLines(status.phase ?? '') || 'Pending'}`)
  const { items } = await get(pods, 'pods', '-l', `kubevirt.io=virt-launcher,kubevirt.io/created-by=${metadata.uid}`)
  // A migration has a pod at each end. KubeVirt's own rule: the newest on the node that the instance names.
  const [current] = items
    .filter((pod) => pod.status?.phase === 'Running' && (!status.nodeName || pod.spec?.nodeName === status.nodeName))
    .sort((a, b) => (b.metadata.creationTimestamp ?? '').localeCompare(a.metadata.creationTimestamp ?? ''))
  if (!current) throw missing('it has no running virt-launcher pod')
  const migration = status.migrationState
  return {
    pod: current.metadata.name,
    asRoot: !status.runtimeUser,
    migrating: migration !== undefined && !migration.completed && !migration.failed,
  }
}
