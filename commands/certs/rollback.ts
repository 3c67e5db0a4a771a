import { Args, Flags } from '@oclif/core'
import { rollback } from '../../src/operations/rollback.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { dryRunFlag } from '../../src/ui/flags.js'
import { kubeFlags } from '../../src/ui/kube-flags.js'
import { runReport } from '../../src/ui/results.js'
import { reachFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/ui/run-flags.js'
import { withRun } from '../../src/ui/with-run.js'

export default class CertsRollback extends CertletCommand {
  static override summary = 'Put nodes back on their previous key and certificate.'
  static override description = 'Needs no CA key. The kubelet is restarted, and what it then serves is proven.'
  static override examples = [
    '<%= config.bin %> certs rollback worker-1',
    '<%= config.bin %> certs rollback worker-1 worker-2 --dry-run',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'The nodes to take back.' }),
  }
  static override flags = {
    force: Flags.boolean({
      summary: 'Go back even to an expired or untrusted pair, and restart even in a half-done upgrade.',
    }),
    ...rolloutFlags,
    ...reachFlags,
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
    const done = await withRun(flags, (run) => rollback(run, options))
    return runReport(done, flags['dry-run'] === true)
  }
}
