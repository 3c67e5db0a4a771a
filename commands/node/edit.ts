import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import {
  connectionFlags,
  renewFlags,
  renewOptions,
  rolloutFlags,
  rolloutOptions,
  selectionOf,
} from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { MANAGERS } from '../../src/core/folder/model.js'
import {
  editNodes,
  editReport,
  givenFields,
  involvesSigner,
  nodeFlags,
  readHostKey,
} from '../../src/features/nodes/index.js'
import { InputError } from '../../src/lib/errors.js'

const OPTIONAL_FIELDS = [
  'user',
  'port',
  'identity',
  'sudo',
  'bastion',
  'bastion-user',
  'bastion-port',
  'kubelet-port',
  'pki-dir',
  'restart-command',
  'host-key',
]

const fieldOf = (flag: string): string => flag.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase())

export default class NodeEdit extends CertletCommand {
  static override summary = "Change a node's entry, or move nodes to or from the signer."
  static override description =
    'A change of role logs in to the node, to install or remove the CA key. New names go into the certificate ' +
    'at the next rotation. --managed-by signer turns serverTLSBootstrap on, and --managed-by certlet turns it off. ' +
    'Both restart the kubelets in a rollout, and undo the change on a node where it fails.'
  static override examples = [
    '<%= config.bin %> node edit worker-1 --extra-sans worker-1.example.com',
    '<%= config.bin %> node edit cp-3 --role worker',
    '<%= config.bin %> node edit worker-2 --unset bastion',
    '<%= config.bin %> node edit worker-4 --managed-by agent --host-key ssh_host_ed25519_key.pub',
    "<%= config.bin %> node edit 'worker-*' --managed-by signer --kubeconfig admin.conf",
    '<%= config.bin %> node edit worker-1 --managed-by certlet',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'A recorded node; to move nodes, names or patterns.' }),
  }
  static override flags = {
    ...rolloutFlags,
    ...nodeFlags,
    'managed-by': Flags.option({ options: MANAGERS })({ summary: "Who renews the node's certificate." }),
    'host-key': Flags.string({
      summary:
        'The public SSH host key with which the node may enroll: a .pub file or ssh-keyscan output, or its text.',
      helpValue: 'FILE|TEXT',
      helpGroup: 'NODE',
    }),
    unset: Flags.string({
      summary: 'Remove a field from the entry.',
      options: OPTIONAL_FIELDS,
      multiple: true,
      multipleNonGreedy: true,
      delimiter: ',',
      helpValue: 'FLAG',
    }),
    ...connectionFlags,
    ...kubeFlags,
    'ca-key-file': renewFlags['ca-key-file'],
    force: Flags.boolean({ summary: 'Move a node even if an upgrade looks half done.', helpGroup: 'ADVANCED' }),
    'replace-ca': renewFlags['replace-ca'],
    verbose: renewFlags.verbose,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(NodeEdit)
    const unset = Object.fromEntries((flags.unset ?? []).map((flag) => [fieldOf(flag), undefined]))
    const hostKey = flags['host-key'] === undefined ? {} : { hostKey: readHostKey(flags['host-key']) }
    const given = { ...unset, ...givenFields(flags, flags.dir), ...hostKey }
    if (Object.keys(given).length === 0)
      throw new InputError('usage', 'no flag says what to change', 'See certlet node edit --help.')
    const options = {
      // Here --role is a field of the entry, and does not select nodes.
      ...selectionOf(argv, { resume: flags.resume }, { all: false }),
      ...rolloutOptions(flags),
      ...renewOptions({ ...flags, 'no-restart': false }),
      given,
    }
    const askCluster = [flags.kubeconfig, flags.context].some(Boolean) || involvesSigner(flags.dir, options)
    const report = await withContext(flags, (context) => editNodes(context, options), { askCluster, allByPod: false })
    return editReport(report, flags['dry-run'] === true)
  }
}
