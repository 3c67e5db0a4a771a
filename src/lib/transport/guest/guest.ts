import { randomUUID } from 'node:crypto'
import { codeOf } from '../../errors.js'
import { asGroup } from '../command.js'
import { connectionLost, refuseOtherMachine } from '../failures.js'
import { IDENTIFY, readIdentities } from '../identity.js'
import type { OpenTransport, RunResult } from '../transport.js'
import { Deadline, guestUnreachable, noShell } from './agent.js'

/** An agent is started by init, whose PATH may be bare or missing. virt-probe allows no quote in this. */
export const WIDEN_PATH = `PATH=\${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin; export PATH`

/** Runs a shell through a guest's agent. */
export interface GuestChannel {
  readonly target: string
  readonly privateInput: boolean
  /** Runs `input` as a script. */
  shell(input: string, deadline: Deadline): Promise<RunResult>
}

/** Checks the guest's identity, and wraps the channel as a transport. */
export async function openGuest(
  channel: GuestChannel,
  pin: string | undefined,
  timeoutMs: number,
): Promise<OpenTransport> {
  const { target, privateInput } = channel
  const { stdout, stderr } = await run(channel, IDENTIFY, timeoutMs).catch((error: unknown) => {
    throw codeOf(error) === 'connection-lost' ? guestUnreachable(target, 'the channel closed') : error
  })
  const identities = readIdentities(stdout)
  if (!identities) throw noShell(target, stderr)
  // A node that was pinned over SSH is known by the host key in its files, so it can move to a guest agent.
  const identity = pin && identities.hostKeys.includes(pin) ? pin : identities.machine
  refuseOtherMachine(target, identity, pin)
  return {
    host: '',
    address: undefined,
    direct: false,
    identity,
    privateInput,
    run: (script, limitMs) => run(channel, script, limitMs),
  }
}

async function run(channel: GuestChannel, script: string, timeoutMs: number): Promise<RunResult> {
  const mark = `certlet-${randomUUID()}`
  const result = await channel.shell(asGroup(`echo ${mark}`, WIDEN_PATH, script), new Deadline(timeoutMs))
  if (result.stdout.startsWith(`${mark}\n`)) return { ...result, stdout: result.stdout.slice(mark.length + 1) }
  // The agent keeps a result that nobody fetched, and gives it out for a later process with the same ID.
  throw result.stdout === '' ? noShell(channel.target, result.stderr) : connectionLost()
}
