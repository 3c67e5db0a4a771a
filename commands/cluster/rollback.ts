import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import {
  certificatesFields,
  clusterFlags,
  rollBackCluster,
  withCluster,
} from '../../src/features/cluster-certs/index.js'

// A second run finishes the job by itself.
const { resume: _, ...flagsOfRollout } = rolloutFlags

export default class ClusterRollback extends CertletCommand {
  static override summary = 'Put nodes back on the certificates that their last cluster renew replaced.'
  static override description =
    'The change is made and proven as a renewal is, and needs no CA key. It leaves out, and names, an earlier ' +
    'certificate that has expired or lacks a name of the present one. A second rollback changes nothing. ' +
    'To undo --add-san, use cluster renew --remove-san.'
  static override examples = [
    '<%= config.bin %> cluster rollback cp-1 --control-plane ops@cp-1',
    '<%= config.bin %> cluster rollback --role control-plane --dry-run',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns.' }),
  }
  static override flags = {
    force: Flags.boolean({ summary: 'Restart a kubelet even if its upgrade is half done.', helpGroup: 'ADVANCED' }),
    ...clusterFlags,
    ...flagsOfRollout,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ClusterRollback)
    const options = {
      ...selectionOf(argv, flags, { all: false }),
      ...rolloutOptions(flags),
      force: flags.force === true,
    }
    const report = await withCluster(flags, (context) => rollBackCluster(context, options))
    return runReport(report, flags['dry-run'] === true, certificatesFields)
  }
}
