import { Flags } from '@oclif/core'
import { parseDurationFlag } from '../../../core/cli/flags.js'
import { terminalPrompter } from '../../../core/cli/prompt.js'
import { askPassphrase, PASSPHRASE_VARIABLE } from '../../../core/folder/passphrase.js'
import { HOUR, YEAR } from '../../../lib/duration.js'

const BACKUP_VARIABLE = 'CERTLET_BACKUP_PASSPHRASE'

export const keyOnControlPlanesFlag = Flags.boolean({
  summary: "Give control planes the key even if it is encrypted, or the CA is an intermediate or the cluster's own.",
  allowNo: true,
  helpGroup: 'ADVANCED',
})

export const caLifetimeFlag = Flags.string({
  summary: 'How long the new CA is valid. Default: 10y.',
  helpValue: 'DURATION',
})

export function parseCaLifetime(text: string | undefined): number | undefined {
  return text === undefined ? undefined : parseDurationFlag('lifetime', text, { min: HOUR, max: 100 * YEAR })
}

export function askBackupPassphrase({ confirm }: { confirm: boolean }): Promise<string> {
  const variable = [BACKUP_VARIABLE, PASSPHRASE_VARIABLE].find((name) => process.env[name]) ?? BACKUP_VARIABLE
  return askPassphrase(terminalPrompter(), { variable, question: 'Passphrase for the backup', confirm })
}
