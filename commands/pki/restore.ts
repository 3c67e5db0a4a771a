import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { successText } from '../../src/core/cli/messages.js'
import { askBackupPassphrase, caJson, restoreBackup } from '../../src/features/ca/index.js'
import { day, listed } from '../../src/lib/text.js'

export default class PkiRestore extends CertletCommand {
  static override summary = 'Make a cluster folder from a backup, or restore the files that a folder lacks.'
  static override description =
    'It never overwrites a CA or a key. The passphrase comes from CERTLET_BACKUP_PASSPHRASE, else CERTLET_PASSPHRASE, else a prompt.'
  static override examples = [
    '<%= config.bin %> pki restore production.age --dir production',
    { description: 'Check that a backup opens:', command: '<%= config.bin %> pki restore production.age --dry-run' },
  ]
  static override args = { file: Args.string({ description: 'The backup.', required: true, ignoreStdin: true }) }
  static override flags = {
    force: Flags.boolean({ summary: "Replace certlet.yaml and the files of state/ with the backup's." }),
    'dry-run': dryRunFlag,
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(PkiRestore)
    const [{ file }, dryRun] = [args, Boolean(flags['dry-run'])]
    const passphrase = () => askBackupPassphrase({ confirm: false })
    const { certificate, ...result } = await restoreBackup({ ...flags, file, dryRun, passphrase })
    const what = listed(result.restored) || 'nothing'
    const from = `the backup of ${day(new Date(result.createdAt))} (${certificate.subject})`
    return {
      json: { file, dryRun, ca: caJson(certificate), ...result },
      text: successText(`${dryRun ? 'Would restore' : 'Restored'} ${what} from ${from}`, result.notices),
    }
  }
}
