import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { loginFlags } from '../../src/core/cli/login-flags.js'
import { connectionFlags, settleFlag, settleOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import type { Context } from '../../src/core/context/context.js'
import { checkNode } from '../../src/core/folder/config/schema.js'
import {
  FORMATS,
  givenFields,
  importCluster,
  importFile,
  importReport,
  readInventory,
} from '../../src/features/nodes/index.js'
import { InputError } from '../../src/lib/errors.js'

export default class NodeImport extends CertletCommand {
  static override summary = 'Record many nodes from an inventory or from the cluster.'
  static override description =
    'Reads Ansible INI and YAML, ansible-inventory --list, kubectl get nodes -o json or yaml, CSV, and a plain list ' +
    'of hosts. It logs in only to nodes that it prunes or demotes, to remove their secrets. Run certs rotate ' +
    'afterwards. The login flags are defaults, for fields that neither the source nor the recorded entry gives.'
  static override examples = [
    '<%= config.bin %> node import inventory/prod/hosts.ini --dry-run',
    '<%= config.bin %> node import nodes.csv --user ops --bastion jump.example.com',
    'ansible-inventory -i aws_ec2.yml --list | <%= config.bin %> node import -',
    '<%= config.bin %> node import --from-cluster --user ops --prune',
  ]
  static override args = {
    file: Args.string({ ignoreStdin: true, description: 'The inventory, or - for standard input.' }),
  }
  static override flags = {
    format: Flags.option({ options: FORMATS })({
      summary: 'The syntax of the file, if it is not detected.',
      exclusive: ['from-cluster'],
    }),
    'from-cluster': Flags.boolean({ summary: "Read the cluster's Nodes through a kubeconfig." }),
    prune: Flags.boolean({ summary: 'Remove the recorded nodes that the source does not list.' }),
    ...loginFlags,
    ...kubeFlags,
    ...connectionFlags,
    settle: settleFlag,
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(NodeImport)
    if ((args.file === undefined) === !flags['from-cluster']) {
      const cause = args.file === undefined ? 'no source to import is given' : 'two sources to import are given'
      throw new InputError('usage', cause, 'Give a file, - for standard input, or --from-cluster.')
    }
    if (args.file !== undefined && (flags.kubeconfig ?? flags.context) !== undefined)
      throw new InputError('usage', 'a file is imported without a kubeconfig', 'Leave out --kubeconfig and --context.')
    const defaults = givenFields(flags, flags.dir)
    // Checked separately, so that a bad flag is not blamed on a line of the file.
    checkNode({ name: 'node', ...defaults })
    const settleMs = settleOf(flags.settle)
    const options = { defaults, prune: flags.prune === true, caKeyFile: flags['ca-key-file'], settleMs }
    const source =
      args.file === undefined ? undefined : await readInventory(args.file, { format: flags.format, defaults })
    const work = (context: Context) => (source ? importFile(context, source, options) : importCluster(context, options))
    // A node that is pruned has no Node to run a pod, so each is reached as its entry says.
    const how = { askCluster: false, allByPod: false }
    return importReport(await withContext(flags, work, how), defaults, flags['dry-run'] === true)
  }
}
