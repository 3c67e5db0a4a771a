import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { successText } from '../../src/core/cli/messages.js'
import { askBackupPassphrase, backUp, caJson } from '../../src/features/ca/index.js'
import { plural } from '../../src/lib/text.js'

export default class PkiBackup extends CertletCommand {
  static override summary = 'Write the CA, its key, the nodes and the records to one encrypted file.'
  static override description =
    'The passphrase comes from CERTLET_BACKUP_PASSPHRASE, else CERTLET_PASSPHRASE, else a prompt. The file is in the age format.'
  static override examples = [
    '<%= config.bin %> pki backup /media/safe/production.age',
    '<%= config.bin %> pki backup --dir production --force latest.age',
  ]
  static override args = { file: Args.string({ description: 'The file to write.', required: true, ignoreStdin: true }) }
  static override flags = {
    force: Flags.boolean({ summary: 'Replace the file if it exists.' }),
    'without-key': Flags.boolean({
      summary: 'Back up a folder whose CA key you keep elsewhere.',
      helpGroup: 'ADVANCED',
    }),
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(PkiBackup)
    const [{ file }, withoutKey] = [args, flags['without-key']]
    const passphrase = () => askBackupPassphrase({ confirm: true })
    const { certificate, ...backup } = await backUp({ ...flags, file, withoutKey, passphrase })
    const what = `${plural(backup.files.length, 'file')}${backup.hasKey ? ', the CA key among them,' : ''}`
    return {
      json: { file, ca: caJson(certificate), ...backup },
      text: successText(`Backed up ${what} to ${file}, and read it back`, backup.notices),
    }
  }
}
