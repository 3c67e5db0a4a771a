// The QEMU guest agent's guest-exec and guest-exec-status, and its errors.
import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { CertletError } from '../../errors.js'
import { withTimeout } from '../../net/dial.js'
import { parseJson } from '../../parse-json.js'
import { printable } from '../../text.js'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import { connectionLost, lastLines, timedOut } from '../failures.js'
import type { RunResult } from '../transport.js'

export const SHELL = '/bin/sh'
const FIRST_PAUSE_MS = 10
const MAX_PAUSE_MS = 250
export const START_THE_AGENT = 'Check that the guest is running, and qemu-guest-agent inside it.'
const SELINUX =
  "On the RHEL family SELinux also confines the agent, which may then neither write the kubelet's files nor restart " +
  'it: allow that (semanage permissive -a virt_qemu_ga_t), or use SSH.'

/** One timeout that covers several waits. */
export class Deadline {
  readonly #end: number

  constructor(readonly timeoutMs: number) {
    this.#end = performance.now() + timeoutMs
  }

  /** Throws once nothing is left, so that no command is sent for a caller who has given up. */
  left(): number {
    const left = this.#end - performance.now()
    if (left <= 0) throw timedOut(this.timeoutMs)
    return left
  }

  /** Stops waiting for `work` after `waitMs`, with the error of the whole timeout. */
  within<T>(waitMs: number, work: Promise<T>): Promise<T> {
    return withTimeout(work, waitMs, () => timedOut(this.timeoutMs))
  }
}

export interface GuestAgent {
  readonly target: string
  /** Resolves to the agent's answer, as a line of JSON. */
  send(request: object, deadline: Deadline): Promise<string>
}

const refused = z.object({ error: z.object({ desc: z.string() }) })
const started = z.object({ return: z.object({ pid: z.int() }) })
const status = z.object({
  return: z.object({
    exited: z.boolean(),
    exitcode: z.optional(z.int()),
    signal: z.optional(z.int()),
    'out-data': z.optional(z.string()),
    'err-data': z.optional(z.string()),
  }),
})

/** Runs the guest's shell to its end. The process is the agent's child, so it goes on if the channel drops. */
export async function guestExec(
  agent: GuestAgent,
  how: { arg: string[]; 'input-data'?: string },
  deadline: Deadline,
): Promise<RunResult> {
  const ask = async <T>(shape: z.ZodMiniType<T>, request: object, otherwise: (message: string) => Error) => {
    const answer = parseJson(await agent.send(request, deadline))
    const message = refused.safeParse(answer).data?.error.desc
    if (message !== undefined) throw agentRefusal(agent.target, message) ?? otherwise(message)
    const { data } = shape.safeParse(answer)
    if (data === undefined) throw notAnAgent(agent.target)
    return data
  }
  const start = { execute: 'guest-exec', arguments: { path: SHELL, 'capture-output': true, ...how } }
  const { pid } = (await ask(started, start, (message) => noShell(agent.target, message))).return
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 1.5, MAX_PAUSE_MS)) {
    await sleep(Math.min(pauseMs, deadline.left()))
    // An agent that was restarted has forgotten the process.
    const now = (await ask(status, { execute: 'guest-exec-status', arguments: { pid } }, connectionLost)).return
    if (!now.exited) continue
    const stdout = Buffer.from(now['out-data'] ?? '', 'base64')
    const stderr = Buffer.from(now['err-data'] ?? '', 'base64')
    if (stdout.length + stderr.length > OUTPUT_LIMIT) throw tooMuchOutput()
    // A killed process has a signal and no exit code.
    return { exitCode: now.exitcode ?? 128 + (now.signal ?? 0), stdout: String(stdout), stderr: String(stderr) }
  }
}

export function guestUnreachable(target: string, reason: string, hint = START_THE_AGENT): CertletError {
  return new CertletError('unreachable', `cannot reach the guest agent of ${printable(target)}: ${reason}`, hint)
}

/** Recognises the agent's own errors, also inside the output of virsh or kubectl. */
export function agentRefusal(target: string, message: string): CertletError | undefined {
  if (/frozen state/.test(message)) {
    return guestUnreachable(target, "the guest's file systems are frozen", 'Wait for its snapshot or backup to end.')
  }
  if (/guest-exec\S* has (been disabled|not been found)/.test(message)) {
    return new CertletError(
      'guest-exec-blocked',
      `the guest agent of ${printable(target)} does not allow guest-exec`,
      "Allow guest-exec and guest-exec-status in the agent's --allow-rpcs or --block-rpcs (on the RHEL family, in " +
        `/etc/sysconfig/qemu-ga), and restart qemu-guest-agent. ${SELINUX}`,
    )
  }
  return /Failed to execute child process/.test(message) ? noShell(target, message) : undefined
}

export function noShell(target: string, message: string): CertletError {
  return new CertletError(
    'no-shell',
    `the guest agent of ${printable(target)} could not run a script: ${lastLines(message) || 'it printed nothing'}`,
    `The guest must be Linux with /bin/sh and base64, and AppArmor must let its agent run them. ${SELINUX}`,
  )
}

export function notAnAgent(target: string): CertletError {
  return new CertletError(
    'bad-reply',
    `${printable(target)} does not answer as a QEMU guest agent does`,
    "Check that the target is the guest agent's channel, org.qemu.guest_agent.0.",
  )
}
