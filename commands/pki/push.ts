import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags, signerClusterFlags } from '../../src/core/cli/kube-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { pushCa } from '../../src/features/ca/index.js'

export default class PkiPush extends CertletCommand {
  static override summary = 'Put the signing CA and its key into a Secret, for a signer that runs in a pod.'
  static override description = 'The folder records the Secret, and "pki rotate" keeps it up to date.'
  static override examples = [
    '<%= config.bin %> pki push --dry-run',
    '<%= config.bin %> pki push --infra-kubeconfig infra.conf --namespace tenant-a',
    '<%= config.bin %> pki push --delete',
  ]
  static override flags = {
    namespace: Flags.string({
      char: 'n',
      summary: "The Secret's namespace. Default: the recorded one, or else certlet-system.",
      helpValue: 'NAME',
    }),
    name: Flags.string({ summary: 'Its name. Default: the recorded one, or else certlet-ca.', helpValue: 'NAME' }),
    force: Flags.boolean({
      summary: "Replace or delete a Secret that holds none of this folder's CAs.",
      helpGroup: 'ADVANCED',
    }),
    delete: Flags.boolean({ summary: 'Delete the Secret, and forget it.', exclusive: ['forget'] }),
    forget: Flags.boolean({
      summary: 'Forget the Secret, and leave it as it is. Needs no kubeconfig.',
      helpGroup: 'ADVANCED',
    }),
    ...kubeFlags,
    ...signerClusterFlags,
    timeout: Flags.string({
      summary: 'The longest wait for one answer.',
      helpValue: 'TIME',
      default: '30s',
      helpGroup: 'KUBERNETES',
    }),
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiPush)
    const { namespace, name, force, 'ca-key-file': caKeyFile } = flags
    const action = flags.delete ? 'delete' : flags.forget ? 'forget' : 'push'
    const options = { action, namespace, name, caKeyFile, force } as const
    return withContext(flags, (context) => pushCa(context, options), { askCluster: false })
  }
}
