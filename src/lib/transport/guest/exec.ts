// The guest agent's two commands for running a program, over any way of reaching the agent.
import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { OUTPUT_LIMIT, tooMuchOutput } from '../command.js'
import { connectionLost, timedOut } from '../failures.js'
import type { RunResult } from '../transport.js'
import { agentRefusal, noShell, notAnAgent } from './failures.js'

export const SHELL = '/bin/sh'
const FIRST_PAUSE_MS = 10
const LONGEST_PAUSE_MS = 250

/** One timeout, spent over several waits. */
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

export interface Request {
  execute: string
  arguments: object
}

export interface Agent {
  readonly place: string
  /** Resolves to the agent's answer, as a line of JSON. */
  ask(request: Request, deadline: Deadline): Promise<string>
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

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** Runs the guest's shell to its end. The process is the agent's child, so it goes on if the channel drops. */
export async function guestExec(
  agent: Agent,
  how: { arg: string[]; 'input-data'?: string },
  deadline: Deadline,
): Promise<RunResult> {
  const ask = async <T>(shape: z.ZodMiniType<T>, request: Request, otherwise: (said: string) => Error): Promise<T> => {
    const answer = parseJson(await agent.ask(request, deadline))
    const said = refused.safeParse(answer).data?.error.desc
    if (said !== undefined) throw agentRefusal(agent.place, said) ?? otherwise(said)
    const { data } = shape.safeParse(answer)
    if (data === undefined) throw notAnAgent(agent.place)
    return data
  }
  const start = { execute: 'guest-exec', arguments: { path: SHELL, 'capture-output': true, ...how } }
  const { pid } = (await ask(started, start, (said) => noShell(agent.place, said))).return
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 1.5, LONGEST_PAUSE_MS)) {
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
