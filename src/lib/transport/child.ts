import { constants } from 'node:os'
import { execa } from 'execa'
import { CertletError } from '../errors.js'
import { WITHOUT_SECRETS } from '../secret-variables.js'
import { type Command, runCommand } from './command.js'
import type { RunResult } from './transport.js'

export interface Child extends Command {
  kill(): void
}

/** Starts a program in a session of its own, where Ctrl-C on the terminal cannot reach it. */
export function spawnDetached(program: string, args: readonly string[], env: Record<string, string> = {}): Child {
  const child = execa(program, args, {
    detached: true,
    buffer: false,
    reject: false,
    env: { ...WITHOUT_SECRETS, ...env },
  })
  const { stdin, stdout, stderr } = child
  const exited = child.then(({ exitCode, signal, code }) => {
    if (signal) return 128 + constants.signals[signal]
    if (exitCode !== undefined) return exitCode
    throw new CertletError('no-program', `cannot run ${program} (${code})`, `Install ${program}, or put it on PATH.`)
  })
  const abandon = () => {
    for (const stream of [stdin, stdout, stderr]) stream.destroy()
    child.unref()
  }
  const kill = () => {
    if (child.pid !== undefined && child.exitCode === null && child.signalCode === null) process.kill(child.pid)
    abandon()
  }
  return { stdin, stdout, stderr, exited, abandon, kill }
}

/** Collects the output of a program that takes no input. Kills it if it passes the limit of time or size. */
export function runChild(child: Child, timeoutMs: number): Promise<RunResult> {
  return runCommand(Promise.resolve({ ...child, abandon: child.kill }), ({ stdin }) => stdin.end(), timeoutMs)
}
