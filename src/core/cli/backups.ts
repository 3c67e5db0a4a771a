import { askPassphrase, PASSPHRASE_VARIABLE } from '../folder/passphrase.js'
import { stdoutColour } from './colour.js'
import { terminalPrompter } from './prompt.js'

const OWN_VARIABLE = 'CERTLET_BACKUP_PASSPHRASE'

export function backupPassphrase(confirm: boolean): Promise<string> {
  const variable = [OWN_VARIABLE, PASSPHRASE_VARIABLE].find((name) => process.env[name]) ?? OWN_VARIABLE
  const prompter = terminalPrompter((ask) => ask())
  return askPassphrase(prompter, { variable, question: 'Passphrase for the backup', confirm })
}

export function doneWithNotices(done: string, notices: readonly string[]): string {
  const warnings = notices.map((notice) => `${stdoutColour.yellow('!')} ${notice}`)
  return [`${stdoutColour.green('✔')} ${done}`, ...warnings].join('\n')
}
