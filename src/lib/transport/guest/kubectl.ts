import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { CertletError, codeOf, InputError } from '../../errors.js'
import { quoted } from '../../text.js'
import { type Child, runChild, spawnDetached } from '../child.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import type { InfraCluster, RunResult } from '../transport.js'
import type { Deadline } from './exec.js'

const WRONG_CLUSTER = /doesn't have a resource type|context .*(does not exist|was not found)|loading config/

/** The system's kubectl, in one namespace of the cluster that runs the virtual machines, and never in another. */
export class Kubectl {
  readonly #flags: string[]
  readonly #env: Record<string, string>
  readonly #running = new Set<Child>()
  #closed = false

  constructor(infra: InfraCluster | undefined, namespace: string) {
    const file = kubeconfigOf(infra)
    this.#flags = ['--kubeconfig', file, ...(infra?.context ? ['--context', infra.context] : []), '-n', namespace]
    // If the kubeconfig names no cluster, kubectl would fall back to the one in these variables.
    this.#env = { KUBECONFIG: file, KUBERNETES_SERVICE_HOST: '', KUBERNETES_MASTER: '' }
  }

  async run(args: readonly string[], deadline: Deadline): Promise<RunResult> {
    if (this.#closed) throw connectionLost()
    const leftMs = deadline.left()
    const child = spawnDetached('kubectl', [...this.#flags, ...args], this.#env)
    this.#running.add(child)
    try {
      const result = await runChild(child, leftMs)
      if (result.exitCode !== 0) refuseDenied(result.stderr)
      return result
    } catch (error) {
      throw codeOf(error) === 'timeout' ? timedOut(deadline.timeoutMs) : error
    } finally {
      this.#running.delete(child)
    }
  }

  close(): void {
    this.#closed = true
    for (const child of this.#running) child.kill()
  }
}

function kubeconfigOf(infra: InfraCluster | undefined): string {
  const hint =
    'Give the kubeconfig of the cluster that runs the virtual machines, with --infra-kubeconfig or ' +
    'CERTLET_INFRA_KUBECONFIG. KUBECONFIG is never used for it.'
  if (!infra?.kubeconfig) throw new InputError('no-infra-kubeconfig', '--via kubevirt needs --infra-kubeconfig', hint)
  const file = resolve(infra.kubeconfig)
  if (isFileWithContent(file)) return file
  // Text with a line break is not quoted: it may be the file's contents, with its credentials.
  const what = /\n/.test(infra.kubeconfig) ? '' : ` ${quoted(file)}`
  throw new InputError('no-infra-kubeconfig', `--infra-kubeconfig${what} is not a file, or is empty`, hint)
}

function isFileWithContent(path: string): boolean {
  try {
    const stats = statSync(path)
    return stats.isFile() && stats.size > 0
  } catch {
    return false
  }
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
