import { codeOf, InputError } from '../../lib/errors.js'
import type { Prompter } from '../../lib/transport/prompt-clock.js'

export const PASSPHRASE_VARIABLE = 'CERTLET_PASSPHRASE'
// OpenSSL's limit.
const MAX_BYTES = 1000
const TRIES = 3

interface PassphraseQuestion {
  /** The environment variable that is used instead of a prompt. */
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
  if (confirm && typed !== (await prompter.secret('Repeat the passphrase')))
    throw new InputError('passphrases-differ', 'the two passphrases differ', 'Run the command again.')
  return typed
}

function checked(passphrase: string): string {
  if (passphrase !== '' && Buffer.byteLength(passphrase) <= MAX_BYTES) return passphrase
  throw new InputError('bad-passphrase', 'the passphrase is empty or too long', 'Give one of 1 to 1,000 bytes.')
}

/**
 * Opens `what` with the passphrase in CERTLET_PASSPHRASE, or else with a typed one. `open` rejects a passphrase by
 * throwing the code "wrong-passphrase".
 */
export async function unlock<T>(
  prompter: Prompter | undefined,
  what: string,
  open: (passphrase: string) => T,
): Promise<T> {
  const variable = PASSPHRASE_VARIABLE
  const typing = !process.env[variable]
  if (prompter) prompter.acceptedPassphrases ??= []
  const earlier = typing ? [...(prompter?.acceptedPassphrases ?? [])] : []
  for (let tries = 0; tries < earlier.length + (typing ? TRIES : 1); tries++) {
    const question = `${tries > earlier.length ? 'That did not open it. ' : ''}Passphrase for ${what}`
    const passphrase = earlier[tries] ?? (await askPassphrase(prompter, { variable, question }))
    try {
      const opened = open(passphrase)
      if (typing && tries >= earlier.length) prompter?.acceptedPassphrases?.push(passphrase)
      return opened
    } catch (error) {
      if (codeOf(error) !== 'wrong-passphrase') throw error
    }
  }
  const hint = `Check ${typing ? 'the passphrase' : variable}. If it is right, the file is damaged.`
  throw new InputError('wrong-passphrase', `the passphrase does not open ${what}`, hint)
}
