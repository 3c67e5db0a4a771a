import { randomUUID } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../duration.js'
import { CertletError, codeOf } from '../../errors.js'
import { noAnswerWithin } from '../../net/failures.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import type { ConnectorOptions, OpenTransport, RunResult } from '../transport.js'
import { agentRefusal, Deadline, type GuestAgent, guestExec, guestUnreachable, SHELL } from './agent.js'
import { type GuestChannel, openGuest, WIDEN_PATH } from './guest.js'
import { findLauncher, type Kubectl, kubectlIn, type Launcher } from './launcher.js'

const SESSION_URI = 'qemu+unix:///session?socket=/var/run/libvirt/virtqemud-sock'
const NO_VIRSH =
  /executable file.* not found|no such file|virsh: (command )?not found|failed to connect to the hypervisor/i
const MIGRATION_PAUSE_MS = 500
// Linux takes 128 KiB in one argument. All of them travel in a URL, of which an API server takes 1 MiB.
const MAX_ARGUMENT_BYTES = 96 * 1024
const MAX_SCRIPT_BYTES = 256 * 1024

const secondsOf = (deadline: Deadline): string => String(Math.ceil(deadline.left() / SECOND))

/** A KubeVirt guest, `target` being NAMESPACE/VMI. */
export async function openKubeVirt(
  target: string,
  pin: string | undefined,
  { infra, timeoutMs }: ConnectorOptions,
  signal: AbortSignal,
): Promise<OpenTransport> {
  const [namespace = ''] = target.split('/')
  const kubectl = kubectlIn(infra, namespace, signal)
  const deadline = new Deadline(timeoutMs)
  try {
    for (;;) {
      const launcher = await findLauncher(kubectl, target, deadline)
      const channel = new LauncherChannel(target, kubectl, launcher)
      try {
        return await openGuest(channel, pin, deadline.left())
      } catch (error) {
        if (codeOf(error) !== 'unreachable' || !channel.lastError) throw error
        if (!launcher.migrating) throw guestUnreachable(target, lastLines(channel.lastError))
        await sleep(MIGRATION_PAUSE_MS)
      }
    }
  } catch (error) {
    throw codeOf(error) === 'timeout' ? guestUnreachable(target, noAnswerWithin(timeoutMs)) : error
  }
}

/** Reaches the agent from the virt-launcher pod: with virsh, or if that is missing, with the slower virt-probe. */
class LauncherChannel implements GuestChannel, GuestAgent {
  // The arguments of an exec are in the API server's audit log, and in process lists.
  readonly privateInput = false
  /** Why the last exec failed. */
  lastError = ''
  #tool: 'virsh' | 'virt-probe' | undefined

  constructor(
    readonly target: string,
    private readonly kubectl: Kubectl,
    private readonly launcher: Launcher,
  ) {}

  async shell(input: string, deadline: Deadline): Promise<RunResult> {
    if (this.#tool === 'virt-probe') return runAsArguments(input, (args) => this.#probe(args, deadline))
    try {
      return await runAsArguments(input, async (arg) => (await guestExec(this, { arg }, deadline)).stdout)
    } catch (error) {
      // Only the first command is sent again: a later one may have started.
      if (this.#tool || !NO_VIRSH.test(this.lastError)) throw error
      this.#tool = 'virt-probe'
      this.lastError = ''
      return this.shell(input, deadline)
    }
  }

  async send(request: object, deadline: Deadline): Promise<string> {
    const uri = this.launcher.asRoot ? [] : ['-c', SESSION_URI]
    const command = ['qemu-agent-command', '--timeout', secondsOf(deadline), this.launcher.domain]
    const answer = await this.#exec(['virsh', ...uri, ...command, ...asArguments(request)], deadline)
    this.#tool = 'virsh'
    return answer
  }

  #probe(args: readonly string[], deadline: Deadline): Promise<string> {
    const flags = ['--domainName', this.launcher.domain, '--timeoutSeconds', secondsOf(deadline), '--command', SHELL]
    return this.#exec(['virt-probe', ...flags, '--', ...args], deadline)
  }

  async #exec(command: readonly string[], deadline: Deadline): Promise<string> {
    const exec = ['exec', this.launcher.pod, '-c', 'compute', '--', ...command]
    const { exitCode, stdout, stderr } = await this.kubectl(exec, deadline)
    if (exitCode === 0) return stdout
    const message = stderr.replace(/^command terminated with exit code.*/m, '')
    const refusal = agentRefusal(this.target, message)
    if (refusal) throw refusal
    this.lastError = message
    // A migration ends like this too, and a new connection finds the new pod.
    throw /Timed out waiting for guest pid/.test(message) ? timedOut(deadline.timeoutMs) : connectionLost()
  }
}

/** virsh joins its arguments with spaces, so a long request may be cut between two strings. */
function asArguments(request: object): string[] {
  const json = JSON.stringify(request)
  return json.length <= MAX_ARGUMENT_BYTES ? [json] : json.split(/(?<=",)(?=")/)
}

/**
 * Runs a script as a shell's arguments, for a channel that has no standard input and may drop all but standard output.
 * None holds a double quote or a backslash, since virt-probe puts them into JSON as they are.
 */
async function runAsArguments(script: string, shell: (args: string[]) => Promise<string>): Promise<RunResult> {
  const bytes = Buffer.from(script)
  if (bytes.length > MAX_SCRIPT_BYTES) {
    throw new CertletError(
      'script-too-large',
      `a command for the node passes ${MAX_SCRIPT_BYTES / 1024} KiB, the most that goes through KubeVirt`,
      'Make the CA bundle or the file concerned smaller, or reach this node another way.',
    )
  }
  const pieces = bytes.toString('base64').match(new RegExp(`.{1,${MAX_ARGUMENT_BYTES}}`, 'g')) ?? []
  const mark = randomUUID()
  // With no globbing and an empty IFS, an expansion needs no quotes.
  const runner = [
    `${WIDEN_PATH}; set -f; IFS=; exec 3>&1`,
    `errors=$({ printf %s $@ | base64 -d | ${SHELL} -s >&3 3>&-; } 2>&1)`,
    `printf %s ${mark} $? ${mark} $errors ${mark}`,
  ].join('; ')
  const output = await shell(['-c', runner, 'certlet', ...pieces])
  const [stdout = '', status = '', stderr = '', end] = output.split(mark)
  // virt-probe reports a killed process as a success, so only the closing mark shows that the shell ended.
  if (end === undefined || !/^\d+$/.test(status)) throw connectionLost()
  return { exitCode: Number(status), stdout, stderr }
}
