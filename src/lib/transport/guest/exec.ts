// Runs a program with the QEMU guest agent's guest-exec and guest-exec-status.
import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { parseJson } from '../../parse-json.js'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import { connectionLost, timedOut } from '../failures.js'
import type { RunResult } from '../transport.js'
import { agentRefusal, noShell, notAnAgent } from './failures.js'

export const SHELL = '/bin/sh'
const FIRST_PAUSE_MS = 10
const MAX_PAUSE_MS = 250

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
}

export interface AgentRequest {
  execute: string
  arguments: object
}

export interface GuestAgent {
  readonly target: string
  /** Resolves to the agent's answer, as a line of JSON. */
  send(request: AgentRequest, deadline: Deadline): Promise<string>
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
  const ask = async <T>(
    shape: z.ZodMiniType<T>,
    request: AgentRequest,
    otherwise: (message: string) => Error,
  ): Promise<T> => {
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
    if (now.exited) return resultOf(now)
  }
}

function resultOf(ended: z.output<typeof status>['return']): RunResult {
  const stdout = Buffer.from(ended['out-data'] ?? '', 'base64')
  const stderr = Buffer.from(ended['err-data'] ?? '', 'base64')
  if (stdout.length + stderr.length > OUTPUT_LIMIT) throw tooMuchOutput()
  // A killed process has a signal and no exit code.
  return { exitCode: ended.exitcode ?? 128 + (ended.signal ?? 0), stdout: String(stdout), stderr: String(stderr) }
}
