import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import {
  folderConnectionFlags,
  renewFlags,
  renewOptions,
  rolloutFlags,
  rolloutOptions,
  selectionOf,
} from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { rotate } from '../../src/features/kubelet-certs/index.js'

export default class CertsRotate extends CertletCommand {
  static override summary = 'Give nodes a new key and certificate, and prove that their kubelets serve it.'
  static override description =
    'One node is rotated and proven first, then up to --max-unavailable at a time. If a kubelet does not serve its ' +
    'new certificate, the change is undone. It is restarted only if it does not reload the pair. ' +
    'A restart keeps pods running, but cuts "logs -f" and "exec" streams. ' +
    'With no choice of nodes, it exits 1 if the cluster has a Node that the folder lacks. ' +
    '--if-needed skips a node that you updated with --no-restart, until what it serves is expiring.'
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
      summary: 'Also restart kubelets that use the signer, so that they request a new certificate.',
      helpGroup: 'ADVANCED',
    }),
    ...renewFlags,
    ...rolloutFlags,
    ...folderConnectionFlags,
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
    return runReport(await withContext(flags, (context) => rotate(context, options)), flags['dry-run'] === true)
  }
}
