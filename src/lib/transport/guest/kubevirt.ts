import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../duration.js'
import { codeOf } from '../../errors.js'
import { noAnswerWithin } from '../../net/failures.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import type { RunResult, Transport, TransportOptions } from '../transport.js'
import { type AgentRequest, Deadline, type GuestAgent, guestExec, SHELL } from './exec.js'
import { agentRefusal, guestUnreachable } from './failures.js'
import { type GuestChannel, openGuest } from './guest.js'
import { Kubectl } from './kubectl.js'
import { findLauncher, type Launcher } from './launcher.js'
import { MAX_ARGUMENT_BYTES, packScript } from './script-arguments.js'

const SESSION_URI = 'qemu+unix:///session?socket=/var/run/libvirt/virtqemud-sock'
const NO_VIRSH =
  /executable file.* not found|no such file|virsh: (command )?not found|failed to connect to the hypervisor/i
const MIGRATION_PAUSE_MS = 500

/** A KubeVirt guest, `target` being NAMESPACE/VMI. */
export async function openKubeVirt(
  target: string,
  pin: string | undefined,
  { infra, timeoutMs }: TransportOptions,
): Promise<Transport> {
  const [namespace = '', vmi = ''] = target.split('/')
  const deadline = new Deadline(timeoutMs)
  try {
    for (;;) {
      const kubectl = new Kubectl(infra, namespace)
      const launcher = await findLauncher(kubectl, target, vmi, deadline)
      const channel = new LauncherChannel(target, `${namespace}_${vmi}`, kubectl, launcher)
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
    private readonly domain: string,
    private readonly kubectl: Kubectl,
    private readonly launcher: Launcher,
  ) {}

  async shell(input: string, deadline: Deadline): Promise<RunResult> {
    const { args, unpack } = packScript(input)
    if (this.#tool === 'virt-probe') return unpack(await this.#probe(args, deadline))
    try {
      const { stdout } = await guestExec(this, { arg: args }, deadline)
      return unpack(stdout)
    } catch (error) {
      // Only the first command is sent again: a later one may have started.
      if (this.#tool || !NO_VIRSH.test(this.lastError)) throw error
      this.#tool = 'virt-probe'
      this.lastError = ''
      return this.shell(input, deadline)
    }
  }

  async send(request: AgentRequest, deadline: Deadline): Promise<string> {
    const uri = this.launcher.asRoot ? [] : ['-c', SESSION_URI]
    const command = ['qemu-agent-command', '--timeout', secondsOf(deadline), this.domain]
    const answer = await this.#exec(['virsh', ...uri, ...command, ...asArguments(request)], deadline)
    this.#tool = 'virsh'
    return answer
  }

  close(): void {
    this.kubectl.close()
  }

  #probe(args: readonly string[], deadline: Deadline): Promise<string> {
    const flags = ['--domainName', this.domain, '--timeoutSeconds', secondsOf(deadline), '--command', SHELL]
    return this.#exec(['virt-probe', ...flags, '--', ...args], deadline)
  }

  async #exec(command: readonly string[], deadline: Deadline): Promise<string> {
    const exec = ['exec', this.launcher.pod, '-c', 'compute', '--', ...command]
    const { exitCode, stdout, stderr } = await this.kubectl.run(exec, deadline)
    if (exitCode === 0) return stdout
    const message = stderr.replace(/^command terminated with exit code.*/m, '')
    const refusal = agentRefusal(this.target, message)
    if (refusal) throw refusal
    this.lastError = message
    // A migration ends like this too, and a new connection finds the new pod.
    throw /Timed out waiting for guest pid/.test(message) ? timedOut(deadline.timeoutMs) : connectionLost()
  }
}

function secondsOf(deadline: Deadline): string {
  return String(Math.ceil(deadline.left() / SECOND))
}

/** virsh joins its arguments with spaces, so a long request may be cut between two strings. */
function asArguments(request: AgentRequest): string[] {
  const json = JSON.stringify(request)
  return json.length <= MAX_ARGUMENT_BYTES ? [json] : json.split(/(?<=",)(?=")/)
}
