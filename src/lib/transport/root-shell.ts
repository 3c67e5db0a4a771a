import type { Readable } from 'node:stream'
import { CertletError } from '../errors.js'
import { secretVariable } from '../secret-variables.js'
import { printable } from '../text.js'
import { asGroup, type Command, runCommand } from './command.js'
import { lastLines } from './failures.js'
import type { Prompter } from './prompt-clock.js'
import type { RunResult } from './transport.js'

const MAX_REJECTIONS = 3
const STARTED = 'certlet-started\n'
const PROMPT = 'certlet-password:'
const READY = 'certlet-ready'

// Each of these means the same to sh, fish and csh.
const AS_USER = 'sh -s'
const WITH_SUDO = 'sudo -n sh -s'
const WITH_PASSWORD = `env LC_ALL=C sudo -S -p ${PROMPT} sh -c 'echo ${READY}; exec sh -s'`

type Feed = (command: Command) => void

const started = ({ stdout }: RunResult): boolean => stdout.includes(STARTED)

/** Runs scripts as root on one node, or without `sudo` as the user. `start` hands a line to the login shell. */
export function rootShell(start: (line: string) => Promise<Command>, user: string, sudo: SudoPassword | undefined) {
  /** The error of `sudo -n`, once sudo has turned out to need a password. */
  let refusal: string | undefined

  async function send(input: string, timeoutMs: number): Promise<RunResult> {
    const run = (line: string, feed: Feed) => runCommand(start(line), feed, timeoutMs)
    if (!sudo) return run(AS_USER, ({ stdin }) => stdin.end(input))
    if (refusal === undefined) {
      const result = await run(WITH_SUDO, ({ stdin }) => stdin.end(input))
      // sudo's messages are translated, so any unknown error of its own counts as a request for a password.
      const wantsPassword = !started(result) && !sudoRefusal(result, user) && /^sudo\b/m.test(result.stderr)
      if (!wantsPassword) return result
      refusal = lastLines(result.stderr, 1)
    }
    return sudo.send(input, user, refusal, (feed) => run(WITH_PASSWORD, feed))
  }

  return async (script: string, timeoutMs: number): Promise<RunResult> => {
    const result = await send(asGroup("printf 'certlet-%s\\n' started", script), timeoutMs)
    if (started(result)) return { ...result, stdout: result.stdout.replace(STARTED, '') }
    throw (sudo && sudoRefusal(result, user)) ?? noShell(result, user)
  }
}

/** One sudo password for the whole fleet, asked for when a node first needs it. */
export class SudoPassword {
  private password: Promise<string> | undefined
  private rejections = 0
  private accepted = false

  constructor(private readonly prompter: Prompter | undefined) {}

  /** Sends the password only after sudo's prompt, and `input` only once a root shell has started. */
  async send(input: string, user: string, refusal: string, run: (feed: Feed) => Promise<RunResult>) {
    const password = await this.get(user, refusal)
    let prompts = 0
    let ready = false
    const result = await run(({ stdin, stdout, stderr }) => {
      onEach(stderr, PROMPT, () => {
        if (ready) return
        if (++prompts === 1) stdin.write(`${password}\n`)
        else stdin.end()
      })
      onEach(stdout, READY, () => {
        if (!ready) stdin.end(input)
        ready = true
      })
    })
    const rejected = !ready && (prompts > 1 || /incorrect password/.test(result.stderr))
    if (prompts > 0 && rejected) this.rejections++
    if (rejected) throw wrongPassword(user)
    if (prompts > 0) this.accepted = true
    return { ...result, stdout: result.stdout.replace(`${READY}\n`, ''), stderr: result.stderr.replace(PROMPT, '') }
  }

  /** `refusal` is sudo's error when it ran without a password. */
  private async get(user: string, refusal: string): Promise<string> {
    // Trying a mistyped password on every node would lock an account that they share.
    if (!this.accepted && this.rejections >= MAX_REJECTIONS) throw wrongPassword(user)
    const given = secretVariable('CERTLET_SUDO_PASSWORD')
    this.password ??= given ? Promise.resolve(given) : this.prompter?.secret(`sudo password for ${user}`, 'lasting')
    if (!this.password) {
      throw new CertletError(
        'sudo-password-needed',
        `sudo wants a password for ${printable(user)} (${refusal})`,
        'Set CERTLET_SUDO_PASSWORD, run certlet on a terminal, or give the user NOPASSWD in sudoers.',
      )
    }
    const password = await this.password
    if (/[\r\n]/.test(password)) throw wrongPassword(user)
    return password
  }
}

function onEach(stream: Readable, marker: string, act: () => void): void {
  let tail = ''
  stream.on('data', (chunk: Buffer) => {
    const pieces = (tail + chunk.toString('latin1')).split(marker)
    tail = pieces.pop()?.slice(-marker.length) ?? ''
    pieces.forEach(act)
  })
}

function noShell({ exitCode, stdout, stderr }: RunResult, user: string): CertletError {
  const output = lastLines(stderr) || lastLines(stdout) || 'it printed nothing'
  return new CertletError(
    'no-shell',
    `the login of ${printable(user)} ended with status ${exitCode} before it ran the script: ${output}`,
    'Log in as a user who may run sh, with --user.',
  )
}

function wrongPassword(user: string): CertletError {
  return new CertletError(
    'sudo-password-wrong',
    `sudo did not accept the password for ${printable(user)}`,
    'Run again with the right password, typed or in CERTLET_SUDO_PASSWORD.',
  )
}

/** Recognises the failures of sudo that a password would not fix. */
function sudoRefusal({ stderr }: RunResult, user: string): CertletError | undefined {
  const refusal = (code: string, cause: string, hint: string) =>
    new CertletError(code, `${cause} (${lastLines(stderr, 1)})`, hint)
  if (/sudo.{0,4}: (command not found|not found|no such file)|unknown command:? .?sudo/i.test(stderr)) {
    return refusal('no-sudo', 'the node has no sudo', 'Install sudo there, or log in with --user root.')
  }
  if (/must have a tty/.test(stderr)) {
    const hint = `Add this line to the node's sudoers: Defaults:${printable(user)} !requiretty`
    return refusal('sudo-needs-tty', 'sudo is set to run only on a terminal', hint)
  }
  if (/not in the sudoers|is not allowed to|may not run sudo|afraid I can't do that/.test(stderr)) {
    const hint = "Allow it in the node's sudoers, or log in with --user root."
    return refusal('sudo-denied', `${printable(user)} may not run sh through sudo`, hint)
  }
  return undefined
}
