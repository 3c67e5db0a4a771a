import { codeOf, InputError } from '../../lib/errors.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'

export const PASSPHRASE_VARIABLE = 'CERTLET_PASSPHRASE'
// OpenSSL reads no longer one.
const MAX_BYTES = 1000
const TRIES = 3

export interface PassphraseQuestion {
  /** The environment variable that answers in place of a person. */
  variable: string
  /** Such as "Passphrase for the CA key". */
  question: string
  /** For a new passphrase, which is asked twice. */
  confirm?: boolean
}

/** From the environment, or else from the terminal. Never from an argument, which other users can see. */
export async function askPassphrase(
  prompter: Prompter | undefined,
  { variable, question, confirm = false }: PassphraseQuestion,
): Promise<string> {
  const given = process.env[variable]
  if (given) return checked(given)
  if (!prompter) {
    const cause = `there is no terminal on which to ask for the ${question.charAt(0).toLowerCase()}${question.slice(1)}`
    throw new InputError('passphrase-needed', cause, `Set ${variable}, or run this in a terminal.`)
  }
  const typed = checked(await prompter.secret(question))
  if (confirm && typed !== (await prompter.secret('The same again')))
    throw new InputError('passphrases-differ', 'the two passphrases differ', 'Run the command again.')
  return typed
}

function checked(passphrase: string): string {
  if (passphrase !== '' && Buffer.byteLength(passphrase) <= MAX_BYTES) return passphrase
  throw new InputError('bad-passphrase', 'the passphrase is empty or too long', 'Give one of 1 to 1,000 bytes.')
}

const accepted = new Set<string>()

/**
 * Opens `what` with a passphrase. One that has worked before is tried first, so that a command asks once.
 * `open` rejects one by throwing the code "wrong-passphrase".
 */
export async function unlock<T>(
  prompter: Prompter | undefined,
  { variable, what }: { variable: string; what: string },
  open: (passphrase: string) => T,
): Promise<T> {
  const attempt = (passphrase: string): [T] | undefined => {
    try {
      const opened = open(passphrase)
      accepted.add(passphrase)
      return [opened]
    } catch (error) {
      if (codeOf(error) === 'wrong-passphrase') return undefined
      throw error
    }
  }
  const typing = !process.env[variable]
  let opened: [T] | undefined
  if (typing) for (const known of accepted) opened ??= attempt(known)
  for (let tries = 0; !opened && tries < (typing ? TRIES : 1); tries++) {
    const question = `${tries > 0 ? 'That did not open it. ' : ''}Passphrase for ${what}`
    opened = attempt(await askPassphrase(prompter, { variable, question }))
  }
  if (opened) return opened[0]
  const hint = `Check ${typing ? 'the passphrase' : variable}. If it is right, the file is damaged.`
  throw new InputError('wrong-passphrase', `the passphrase does not open ${what}`, hint)
}
