// Finds a KubeVirt guest's pod, with the system's kubectl.
import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import * as z from 'zod/mini'
import { CertletError, codeOf, InputError, tryOr } from '../../errors.js'
import { parseJson } from '../../parse-json.js'
import { quoted } from '../../text.js'
import { runChild, spawnDetached } from '../child.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import type { InfraCluster, RunResult } from '../transport.js'
import { type Deadline, guestUnreachable } from './agent.js'

export type Kubectl = (args: readonly string[], deadline: Deadline) => Promise<RunResult>
export type Launcher = Awaited<ReturnType<typeof findLauncher>>

const WRONG_CLUSTER = /doesn't have a resource type|context .*(does not exist|was not found)|loading config/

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

/** The pod in which a virtual machine runs now. */
export async function findLauncher(kubectl: Kubectl, target: string, deadline: Deadline) {
  const [namespace, vmi = ''] = target.split('/')
  const missing = (reason: string) =>
    guestUnreachable(target, reason, 'Check --target and --infra-kubeconfig, and that the virtual machine is running.')
  const get = async <T>(shape: z.ZodMiniType<T>, ...what: string[]): Promise<T> => {
    const { exitCode, stdout, stderr } = await kubectl(['get', ...what, '-o', 'json'], deadline)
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
    domain: `${namespace}_${vmi}`,
    /** Whether libvirt runs there as root. */
    asRoot: !status.runtimeUser,
    /** Whether the machine may leave this pod at any moment. */
    migrating: migration !== undefined && !migration.completed && !migration.failed,
  }
}

/** kubectl in one namespace of the cluster that runs the virtual machines, and never in another. */
export function kubectlIn(infra: InfraCluster | undefined, namespace: string, signal: AbortSignal): Kubectl {
  const file = kubeconfigOf(infra)
  const flags = ['--kubeconfig', file, ...(infra?.context ? ['--context', infra.context] : []), '-n', namespace]
  // If the kubeconfig names no cluster, kubectl would fall back to the one in these variables.
  const env = { KUBECONFIG: file, KUBERNETES_SERVICE_HOST: '', KUBERNETES_MASTER: '' }
  return async (args, deadline) => {
    if (signal.aborted) throw connectionLost()
    const leftMs = deadline.left()
    const child = spawnDetached('kubectl', [...flags, ...args], env)
    signal.addEventListener('abort', child.kill)
    try {
      const result = await runChild(child, leftMs)
      if (result.exitCode !== 0) refuseDenied(result.stderr)
      return result
    } catch (error) {
      throw codeOf(error) === 'timeout' ? timedOut(deadline.timeoutMs) : error
    } finally {
      signal.removeEventListener('abort', child.kill)
    }
  }
}

function kubeconfigOf(infra: InfraCluster | undefined): string {
  const hint =
    'Give the kubeconfig of the cluster that runs the virtual machines, with --infra-kubeconfig or ' +
    'CERTLET_INFRA_KUBECONFIG. KUBECONFIG is never used for it.'
  if (!infra?.kubeconfig) throw new InputError('no-infra-kubeconfig', '--via kubevirt needs --infra-kubeconfig', hint)
  const file = resolve(infra.kubeconfig)
  const stats = tryOr(undefined, () => statSync(file))
  if (stats?.isFile() && stats.size > 0) return file
  // Text with a line break is not quoted: it may be the file's contents, with its credentials.
  const what = /\n/.test(infra.kubeconfig) ? '' : ` ${quoted(file)}`
  throw new InputError('no-infra-kubeconfig', `--infra-kubeconfig${what} is not a file, or is empty`, hint)
}

/** Throws for the errors that a retry would not fix. */
function refuseDenied(stderr: string): void {
  const refusal = (hint: string) =>
    new CertletError('infra-refused', `kubectl failed on the infrastructure cluster: ${lastLines(stderr, 1)}`, hint)
  if (/\(Forbidden\)|is forbidden|Unauthorized|must be logged in/.test(stderr)) {
    throw refusal(
      'Its user needs, in that namespace: get virtualmachineinstances, list pods, get and create pods/exec.',
    )
  }
  if (WRONG_CLUSTER.test(stderr)) {
    throw refusal('Check that --infra-kubeconfig and --infra-context name the cluster where KubeVirt runs.')
  }
}
