import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { CertletError, codeOf, InputError } from '../../errors.js'
import { quoted } from '../../text.js'
import { type Child, startChild } from '../child.js'
import { runCommand } from '../command.js'
import { connectionLost, lastWords, timedOut } from '../failures.js'
import type { InfraCluster, RunResult } from '../transport.js'
import type { Deadline } from './exec.js'

/** The system's kubectl, in one namespace of the cluster that runs the virtual machines, and never in another. */
export class Kubectl {
  readonly #flags: string[]
  readonly #env: Record<string, string>
  readonly #running = new Set<Child>()
  #closed = false

  constructor(infra: InfraCluster | undefined, namespace: string) {
    const file = kubeconfigOf(infra)
    this.#flags = ['--kubeconfig', file, ...(infra?.context ? ['--context', infra.context] : []), '-n', namespace]
    // Where a kubeconfig names no cluster, kubectl would try the one that these two name.
    this.#env = { KUBECONFIG: file, KUBERNETES_SERVICE_HOST: '', KUBERNETES_MASTER: '' }
  }

  async run(args: readonly string[], deadline: Deadline): Promise<RunResult> {
    if (this.#closed) throw connectionLost()
    const leftMs = deadline.left()
    const child = startChild('kubectl', [...this.#flags, ...args], this.#env)
    this.#running.add(child)
    try {
      const result = await runCommand(Promise.resolve(child), ({ stdin }) => stdin.end(), leftMs)
      if (result.exitCode !== 0) refuseDenied(result.stderr)
      return result
    } catch (error) {
      throw codeOf(error) === 'timeout' ? timedOut(deadline.timeoutMs) : error
    } finally {
      this.#running.delete(child)
      child.kill()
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
  // Not quoted: someone may have given the file's text, credentials and all.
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

/** What no waiting will cure. */
function refuseDenied(stderr: string): void {
  const refusal = (hint: string) =>
    new CertletError('infra-refused', `kubectl failed on the infrastructure cluster: ${lastWords(stderr, 1)}`, hint)
  if (/\(Forbidden\)|is forbidden|Unauthorized|must be logged in/.test(stderr)) {
    throw refusal(
      'Its user needs, in that namespace: get virtualmachineinstances, list pods, get and create pods/exec.',
    )
  }
  if (
    /doesn't have a resource type|context .*(does not exist|was not found)|context was not found|loading config/.test(
      stderr,
    )
  ) {
    throw refusal('Check that --infra-kubeconfig and --infra-context name the cluster where KubeVirt runs.')
  }
}
