import type { Readable } from 'node:stream'
import { CertletError } from '../errors.js'
import { printable } from '../text.js'
import { asGroup, type Command, runCommand, type StartCommand } from './command.js'
import { lastLines } from './failures.js'
import { type SudoPassword, sudoRefusal, wrongPassword } from './sudo.js'
import type { RunResult } from './transport.js'

const STARTED = 'certlet-started\n'
const PROMPT = 'certlet-password:'
const READY = 'certlet-ready'

// Each of these means the same to sh, fish and csh.
const AS_USER = 'sh -s'
const WITH_SUDO = 'sudo -n sh -s'
const WITH_PASSWORD = `env LC_ALL=C sudo -S -p ${PROMPT} sh -c 'echo ${READY}; exec sh -s'`

/** Runs scripts as root on one node. */
export class RootShell {
  /** The error of `sudo -n`, once sudo has turned out to need a password. */
  private refusal: string | undefined

  /** Without `sudo`, scripts run as the user. */
  constructor(
    private readonly start: StartCommand,
    private readonly user: string,
    private readonly sudo: SudoPassword | undefined,
  ) {}

  async run(script: string, timeoutMs: number): Promise<RunResult> {
    const result = await this.send(asGroup("printf 'certlet-%s\\n' started", script), timeoutMs)
    if (started(result)) return { ...result, stdout: result.stdout.replace(STARTED, '') }
    throw (this.sudo && sudoRefusal(result, this.user)) ?? this.noShell(result)
  }

  private async send(input: string, timeoutMs: number): Promise<RunResult> {
    const withoutPassword = (line: string) => runCommand(this.start(line), ({ stdin }) => stdin.end(input), timeoutMs)
    if (!this.sudo) return withoutPassword(AS_USER)
    if (this.refusal === undefined) {
      const result = await withoutPassword(WITH_SUDO)
      // sudo's messages are translated, so any unknown error of its own counts as a request for a password.
      const wantsPassword = !started(result) && !sudoRefusal(result, this.user) && /^sudo\b/m.test(result.stderr)
      if (!wantsPassword) return result
      this.refusal = lastLines(result.stderr, 1)
    }
    return this.sendWithPassword(input, this.sudo, await this.sudo.get(this.user, this.refusal), timeoutMs)
  }

  /** Sends the password only after sudo's prompt, and the script only once a root shell has started. */
  private async sendWithPassword(input: string, sudo: SudoPassword, password: string, timeoutMs: number) {
    let prompts = 0
    let ready = false
    const answerSudo = ({ stdin, stdout, stderr }: Command) => {
      onEach(stderr, PROMPT, () => {
        if (ready) return
        if (++prompts === 1) stdin.write(`${password}\n`)
        else stdin.end()
      })
      onEach(stdout, READY, () => {
        if (!ready) stdin.end(input)
        ready = true
      })
    }
    const result = await runCommand(this.start(WITH_PASSWORD), answerSudo, timeoutMs)
    const rejected = !ready && (prompts > 1 || /incorrect password/.test(result.stderr))
    if (prompts > 0) sudo.record(!rejected)
    if (rejected) throw wrongPassword(this.user)
    return { ...result, stdout: result.stdout.replace(`${READY}\n`, ''), stderr: result.stderr.replace(PROMPT, '') }
  }

  private noShell({ exitCode, stdout, stderr }: RunResult): CertletError {
    const output = lastLines(stderr) || lastLines(stdout) || 'it printed nothing'
    return new CertletError(
      'no-shell',
      `the login of ${printable(this.user)} ended with status ${exitCode} before it ran the script: ${output}`,
      'Log in as a user who may run sh, with --user.',
    )
  }
}

function started({ stdout }: RunResult): boolean {
  return stdout.includes(STARTED)
}

function onEach(stream: Readable, marker: string, act: () => void): void {
  let tail = ''
  stream.on('data', (chunk: Buffer) => {
    const pieces = (tail + chunk.toString('latin1')).split(marker)
    tail = pieces.pop()?.slice(-marker.length) ?? ''
    pieces.forEach(act)
  })
}
