import type { Readable, Writable } from 'node:stream'
import { CertletError } from '../errors.js'
import { withTimeout } from '../net/dial.js'
import { timedOut } from './failures.js'
import type { RunResult } from './transport.js'

export const OUTPUT_LIMIT = 4 * 1024 * 1024

/** A command line that is running on a node. */
export interface Command {
  stdin: Writable
  stdout: Readable
  stderr: Readable
  /** The exit status, once all output has been read. */
  exited: Promise<number>
  /** Stops listening. The command is not killed: a change under way must be able to finish. */
  abandon(): void
}

/** Wraps a script for `sh -s`. A shell reads a whole group before it runs any of it, so a truncated script does nothing. */
export function asGroup(...commands: string[]): string {
  return `{ ${commands.join('\n')}\n} </dev/null\n`
}

/** Starts a command, lets `feed` write its input, and gathers its output within the limits of time and size. */
export async function runCommand(
  starting: Promise<Command>,
  feed: (command: Command) => void,
  timeoutMs: number,
): Promise<RunResult> {
  let waiting = true
  const finished = starting.then((command) => (waiting ? gather(command, feed) : Promise.reject(timedOut(timeoutMs))))
  try {
    return await withTimeout(finished, timeoutMs, () => timedOut(timeoutMs))
  } catch (error) {
    waiting = false
    starting.then(
      (command) => {
        command.exited.catch(() => {})
        command.abandon()
      },
      () => {},
    )
    throw error
  }
}

function gather(command: Command, feed: (command: Command) => void): Promise<RunResult> {
  return new Promise((resolve, reject) => {
    let size = 0
    const collect = (stream: Readable) => {
      const chunks: Buffer[] = []
      stream.on('data', (chunk: Buffer) => {
        size += chunk.length
        if (size <= OUTPUT_LIMIT) chunks.push(chunk)
        else reject(tooMuchOutput())
      })
      return () => Buffer.concat(chunks).toString()
    }
    const [stdout, stderr] = [collect(command.stdout), collect(command.stderr)]
    // Ignore EPIPE: a command that ends without reading its input explains that in its output and status.
    command.stdin.on('error', () => {})
    command.exited.then((exitCode) => resolve({ exitCode, stdout: stdout(), stderr: stderr() }), reject)
    feed(command)
  })
}

export function tooMuchOutput(): CertletError {
  return new CertletError(
    'output-too-large',
    `the node printed more than ${OUTPUT_LIMIT / 1024 / 1024} MiB`,
    "Check what the user's login files print, and that the target is the right machine.",
  )
}
