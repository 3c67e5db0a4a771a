import { CertletError } from '../errors.js'
import { secretVariable } from '../secret-variables.js'
import { printable } from '../text.js'
import { lastLines } from './failures.js'
import type { Prompter } from './prompt-clock.js'
import type { RunResult } from './transport.js'

const MAX_REJECTIONS = 3

/** One sudo password for the whole fleet, asked for when a node first needs it. */
export class SudoPassword {
  private password: Promise<string> | undefined
  private rejections = 0
  private accepted = false

  constructor(private readonly prompter: Prompter | undefined) {}

  /** `refusal` is sudo's error when it ran without a password. */
  async get(user: string, refusal: string): Promise<string> {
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

  record(accepted: boolean): void {
    if (accepted) this.accepted = true
    else this.rejections++
  }
}

export function wrongPassword(user: string): CertletError {
  return new CertletError(
    'sudo-password-wrong',
    `sudo did not accept the password for ${printable(user)}`,
    'Run again with the right password, typed or in CERTLET_SUDO_PASSWORD.',
  )
}

/** Recognises the failures of sudo that a password would not fix. */
export function sudoRefusal({ stderr }: RunResult, user: string): CertletError | undefined {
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
