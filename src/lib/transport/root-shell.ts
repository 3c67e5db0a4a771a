import type { Readable } from 'node:stream'
import { CertletError } from '../errors.js'
import { printable } from '../text.js'
import { type Command, runCommand, type StartCommand } from './command.js'
import { lastWords } from './failures.js'
import { type SudoPassword, sudoRefusal, wrongPassword } from './sudo.js'
import type { RunResult } from './transport.js'

const STARTED = 'certlet-started\n'
const PROMPT = 'certlet-password:'
const READY = 'certlet-ready'

// Each of these means the same to sh, fish and csh.
const AS_USER = 'sh -s'
const WITH_SUDO = 'sudo -n sh -s'
const WITH_PASSWORD = `env LC_ALL=C sudo -S -p ${PROMPT} sh -c 'echo ${READY}; exec sh -s'`

/** Runs scripts as root on one node, over any way of starting a command there. */
export class RootShell {
  /** What `sudo -n` said, once it has asked for a password. */
  private refusal: string | undefined

  /** Without `sudo`, scripts run as the user. */
  constructor(
    private readonly start: StartCommand,
    private readonly user: string,
    private readonly sudo: SudoPassword | undefined,
  ) {}

  async run(script: string, timeoutMs: number): Promise<RunResult> {
    // A shell reads a whole group before it runs any of it, so a script cut short by the network does nothing.
    const input = `{ printf 'certlet-%s\\n' started\n${script}\n} </dev/null\n`
    const result = await this.send(input, timeoutMs)
    if (started(result)) return { ...result, stdout: result.stdout.replace(STARTED, '') }
    throw (this.sudo && sudoRefusal(result, this.user)) ?? this.noShell(result)
  }

  private async send(input: string, timeoutMs: number): Promise<RunResult> {
    const plainly = (line: string) => runCommand(this.start(line), ({ stdin }) => stdin.end(input), timeoutMs)
    if (!this.sudo) return plainly(AS_USER)
    if (this.refusal === undefined) {
      const result = await plainly(WITH_SUDO)
      // sudo asks for a password in the node's language, so any complaint of its own that is not known counts.
      const wantsPassword = !started(result) && !sudoRefusal(result, this.user) && /^sudo\b/m.test(result.stderr)
      if (!wantsPassword) return result
      this.refusal = lastWords(result.stderr, 1)
    }
    return this.sendWithPassword(input, this.sudo, await this.sudo.get(this.user, this.refusal), timeoutMs)
  }

  /** The password goes only to sudo's prompt and the script only to a root shell, so neither is taken for the other. */
  private async sendWithPassword(input: string, sudo: SudoPassword, password: string, timeoutMs: number) {
    let prompts = 0
    let ready = false
    const converse = ({ stdin, stdout, stderr }: Command) => {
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
    const result = await runCommand(this.start(WITH_PASSWORD), converse, timeoutMs)
    const rejected = !ready && (prompts > 1 || /incorrect password/.test(result.stderr))
    if (prompts > 0) sudo.record(!rejected)
    if (rejected) throw wrongPassword(this.user)
    return { ...result, stdout: result.stdout.replace(`${READY}\n`, ''), stderr: result.stderr.replace(PROMPT, '') }
  }

  private noShell({ exitCode, stdout, stderr }: RunResult): CertletError {
    const said = lastWords(stderr) || lastWords(stdout) || 'it printed nothing'
    return new CertletError(
      'no-shell',
      `the login of ${printable(this.user)} ended with status ${exitCode} before it ran the script: ${said}`,
      'Log in as a user who may run sh, with --user.',
    )
  }
}

function started({ stdout }: RunResult): boolean {
  return stdout.includes(STARTED)
}

function onEach(stream: Readable, word: string, act: () => void): void {
  let tail = ''
  stream.on('data', (chunk: Buffer) => {
    const pieces = (tail + chunk.toString('latin1')).split(word)
    tail = pieces.pop()?.slice(-word.length) ?? ''
    pieces.forEach(act)
  })
}
