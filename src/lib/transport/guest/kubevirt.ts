import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../duration.js'
import { codeOf } from '../../errors.js'
import { connectionLost, lastWords, timedOut } from '../failures.js'
import type { ConnectorOptions, RunResult, Transport } from '../transport.js'
import { type Agent, Deadline, guestExec, type Request, SHELL } from './exec.js'
import { agentRefusal, guestUnreachable } from './failures.js'
import { type GuestChannel, openGuest } from './guest.js'
import { Kubectl } from './kubectl.js'
import { findLauncher, type Launcher } from './launcher.js'
import { PIECE, packScript } from './script-arguments.js'

const SESSION_URI = 'qemu+unix:///session?socket=/var/run/libvirt/virtqemud-sock'
const NO_VIRSH =
  /executable file.* not found|no such file|virsh: (command )?not found|failed to connect to the hypervisor/i
const MIGRATION_PAUSE_MS = 500

/** A KubeVirt guest, `target` being NAMESPACE/VMI. */
export async function openKubeVirt(
  target: string,
  pin: string | undefined,
  { infra, timeoutMs }: ConnectorOptions,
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
        if (codeOf(error) !== 'unreachable' || !channel.complaint) throw error
        if (!launcher.migrating) throw guestUnreachable(target, lastWords(channel.complaint))
        await sleep(MIGRATION_PAUSE_MS)
      }
    }
  } catch (error) {
    throw codeOf(error) === 'timeout' ? guestUnreachable(target, `no answer within ${timeoutMs / SECOND}s`) : error
  }
}

/** The agent as seen from the virt-launcher pod: by virsh, or where that cannot be used, by the slower virt-probe. */
class LauncherChannel implements GuestChannel, Agent {
  // The arguments of an exec are in the API server's audit log, and in process lists on the way.
  readonly privateInput = false
  /** Why the last exec failed. */
  complaint = ''
  #tool: 'virsh' | 'virt-probe' | undefined

  constructor(
    readonly place: string,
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
      // Only a first command is sent again: a later one may have started.
      if (this.#tool || !NO_VIRSH.test(this.complaint)) throw error
      this.#tool = 'virt-probe'
      this.complaint = ''
      return this.shell(input, deadline)
    }
  }

  async ask(request: Request, deadline: Deadline): Promise<string> {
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
    const said = stderr.replace(/^command terminated with exit code.*/m, '')
    const refusal = agentRefusal(this.place, said)
    if (refusal) throw refusal
    this.complaint = said
    // A migration ends like this too, and a new connection finds the new pod.
    throw /Timed out waiting for guest pid/.test(said) ? timedOut(deadline.timeoutMs) : connectionLost()
  }
}

function secondsOf(deadline: Deadline): string {
  return String(Math.ceil(deadline.left() / SECOND))
}

/** virsh joins its arguments with spaces, so a long request may be cut between two strings. */
function asArguments(request: Request): string[] {
  const json = JSON.stringify(request)
  return json.length <= PIECE ? [json] : json.split(/(?<=",)(?=")/)
}
