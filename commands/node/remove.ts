import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { folderConnectionFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { removeNodes, removeReport } from '../../src/features/nodes/index.js'

export default class NodeRemove extends CertletCommand {
  static override summary = "Remove nodes from the folder, and remove the CA key and the proxy's password from them."
  static override description =
    'A removed node keeps its certificate, which stays valid until it expires. A dead node can be removed too: ' +
    'the secrets that it may hold stay recorded, for node remove-secrets. ' +
    "With --restore the node also goes back to its original certificate, or a self-signed one, and certlet's files are deleted from it."
  static override examples = [
    '<%= config.bin %> node remove worker-3',
    '<%= config.bin %> node remove worker-1 worker-2 --restore',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'The nodes to remove.' }),
  }
  static override flags = {
    restore: Flags.boolean({ summary: 'Put back the certificate that the node had before certlet.' }),
    force: Flags.boolean({
      summary:
        'Remove the node even if it holds the only copy of the CA key, which is then saved in pki/. With --restore, also skip the checks of upgrades and clients.',
      helpGroup: 'ADVANCED',
    }),
    ...rolloutFlags,
    ...folderConnectionFlags,
    ...kubeFlags,
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(NodeRemove)
    const options = {
      restore: flags.restore === true || flags.resume === true,
      force: flags.force === true,
      caKeyFile: flags['ca-key-file'],
      ...selectionOf(argv, flags, { all: false }),
      ...rolloutOptions(flags),
    }
    const done = await withContext(flags, (context) => removeNodes(context, options), { askCluster: options.restore })
    return removeReport(done, flags['dry-run'] === true, options.restore)
  }
}
