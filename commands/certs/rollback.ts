import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { folderConnectionFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { rollback } from '../../src/features/kubelet-certs/index.js'

export default class CertsRollback extends CertletCommand {
  static override summary = 'Put nodes back on their previous key and certificate.'
  static override description =
    'Needs no CA key. The kubelet reloads the pair or is restarted, and a handshake proves what it serves. ' +
    'A node keeps two earlier pairs, and the one that it had before certlet.'
  static override examples = [
    '<%= config.bin %> certs rollback worker-1',
    '<%= config.bin %> certs rollback worker-1 worker-2 --dry-run',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns.' }),
  }
  static override flags = {
    force: Flags.boolean({
      summary: 'Accept an expired or untrusted certificate, and restart a half-upgraded kubelet.',
      helpGroup: 'ADVANCED',
    }),
    ...rolloutFlags,
    ...folderConnectionFlags,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(CertsRollback)
    const options = {
      force: flags.force === true,
      ...selectionOf(argv, flags, { all: false }),
      ...rolloutOptions(flags),
    }
    const done = await withContext(flags, (context) => rollback(context, options))
    return runReport(done, flags['dry-run'] === true)
  }
}
