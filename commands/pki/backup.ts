import { Args, Flags } from '@oclif/core'
import { backupPassphrase, doneWithNotices } from '../../src/core/cli/backups.js'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { backUp, summarizeCa } from '../../src/features/ca/index.js'
import { plural, printable } from '../../src/lib/text.js'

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
    'without-key': Flags.boolean({ summary: 'Back up a folder whose CA key you keep elsewhere.' }),
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(PkiBackup)
    const [{ file }, withoutKey] = [args, flags['without-key']]
    const passphrase = () => backupPassphrase(true)
    const { certificate, ...backup } = await backUp({ ...flags, file, withoutKey, passphrase })
    const what = `${plural(backup.files.length, 'file')}${backup.hasKey ? ', the CA key among them,' : ''}`
    return {
      json: { file, ca: summarizeCa(certificate), ...backup },
      text: doneWithNotices(`Backed up ${what} to ${printable(file)}, and read it back`, backup.notices),
    }
  }
}
