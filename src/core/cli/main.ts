import { userInfo } from 'node:os'
import { Config, type Interfaces, run } from '@oclif/core'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { didYouMean } from '../../lib/suggest.js'
import { quoted } from '../../lib/text.js'
import { showError } from './error.js'
import { redactSecrets } from './redact.js'

/** Runs one command line, and sets the exit status. `commands` are those of the build. */
export async function main(argv: string[], commands: Interfaces.Options): Promise<void> {
  // A reader that goes away, as `head` does, must not stop a rollout halfway.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {})
  nameShell()
  try {
    refuseKeyText(argv)
    await run([...argv], commands)
  } catch (error) {
    if (codeOf(error) === 'EEXIT') return
    const unknown = /^command (.*) not found\.?$/is.exec(messageOf(error))?.[1]
    const refusal = unknown ? unknownCommand(unknown, await Config.load(commands)) : error
    process.exitCode = showError(redactSecrets(refusal, argv), argv.includes('--json'))
  }
}

/** With no SHELL, oclif looks the user up, and fails for one who is only a number, as in a container. */
function nameShell(): void {
  try {
    if (process.env.SHELL === undefined) userInfo()
  } catch {
    process.env.SHELL = '/bin/sh'
  }
}

/** Before parsing, as the parser's errors quote the argument. */
function refuseKeyText(argv: readonly string[]): void {
  if (!argv.some((argument) => argument.includes('PRIVATE KEY'))) return
  const hint = 'Write the key to a file and give its path, or pipe it in and give /dev/stdin.'
  throw new InputError('usage', 'an argument holds a private key; certlet takes its path, not the key itself', hint)
}

function unknownCommand(id: string, config: Config): InputError {
  const known = config.commandIDs.map((each) => each.replaceAll(':', ' '))
  const [first = '', second = ''] = id.split(/[: ]/)
  // Any other second word is an argument, and may be a password.
  const isVerb = /^[a-z-]+$/.test(second) && known.some((each) => each.startsWith(`${first} `))
  const isNear = /^[a-z-]+$/.test(second) && didYouMean(`${first} ${second}`, known) !== ''
  const typed = isVerb || isNear ? `${first} ${second}` : first.replace(/=.*/s, '')
  const command = known.find((each) => `${typed} `.startsWith(`${each} `))
  if (command)
    return new InputError('unknown-command', `${command} takes no argument`, `See certlet ${command} --help.`)
  const sameVerb = known.filter((each) => each.endsWith(` ${typed.split(' ')[0]}`))
  const guess =
    sameVerb.length > 0
      ? `Did you mean ${new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(sameVerb)}? `
      : didYouMean(typed, known)
  return new InputError('unknown-command', `there is no command ${quoted(typed)}`, `${guess}See certlet --help.`)
}
