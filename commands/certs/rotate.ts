import { Args, Flags } from '@oclif/core'
import { rotate } from '../../src/operations/rotate.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { dryRunFlag } from '../../src/ui/flags.js'
import { kubeFlags } from '../../src/ui/kube-flags.js'
import { runReport } from '../../src/ui/results.js'
import {
  reachFlags,
  renewFlags,
  renewOptions,
  rolloutFlags,
  rolloutOptions,
  selectionOf,
} from '../../src/ui/run-flags.js'
import { withRun } from '../../src/ui/with-run.js'

export default class CertsRotate extends CertletCommand {
  static override summary = 'Give nodes a new key and certificate, and prove that their kubelets serve it.'
  static override description =
    'Nodes go one at a time until one is proven, then through a sliding window. A kubelet that does not take its ' +
    'new pair is put back on the old one. A restart keeps pods running, but cuts "logs -f" and "exec" streams.'
  static override examples = [
    '<%= config.bin %> certs rotate',
    '<%= config.bin %> certs rotate --if-needed',
    '<%= config.bin %> certs rotate worker-1 worker-2 --no-restart',
    "<%= config.bin %> certs rotate 'gpu-*' --max-unavailable 25%",
    '<%= config.bin %> certs rotate --resume',
    '<%= config.bin %> certs rotate worker-3 --include-signer',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    'if-needed': Flags.boolean({ summary: 'Rotate only nodes that are not ok, or whose kubelet has a new version.' }),
    'include-signer': Flags.boolean({
      summary: 'Have kubelets that a signer serves ask it anew, with a restart. They are skipped otherwise.',
    }),
    ...renewFlags,
    ...rolloutFlags,
    ...reachFlags,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(CertsRotate)
    const options = {
      ...selectionOf(argv, flags),
      ifNeeded: flags['if-needed'] === true,
      includeSigner: flags['include-signer'] === true,
      ...renewOptions(flags),
      ...rolloutOptions(flags),
    }
    return runReport(await withRun(flags, (run) => rotate(run, options)), flags['dry-run'] === true)
  }
}
