import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { folderConnectionFlags, roleFlag, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { showProxy, statusReport } from '../../src/features/proxy/index.js'
import { InputError } from '../../src/lib/errors.js'

export default class ProxyShow extends CertletCommand {
  static override summary = 'Show the proxy settings, and what each node really runs with.'
  static override description = 'Changes nothing, and shows no password. Exits 0 only if every node has the settings.'
  static override examples = [
    '<%= config.bin %> proxy show',
    '<%= config.bin %> proxy show worker-1 --verbose',
    '<%= config.bin %> proxy show --settings-only --json',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    'settings-only': Flags.boolean({
      summary: 'Show the settings without connecting to any node.',
      exclusive: ['role'],
    }),
    verbose: Flags.boolean({ char: 'v', summary: 'List every node, and the whole of each NO_PROXY.' }),
    role: roleFlag,
    ...folderConnectionFlags,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ProxyShow)
    if (flags['settings-only'] && argv.length > 0)
      throw new InputError('usage', '--settings-only takes no node names', 'Leave out the names, or the flag.')
    const selection = flags['settings-only'] ? undefined : selectionOf(argv, flags)
    return withContext({ ...flags, 'dry-run': true }, async (context) =>
      statusReport(await showProxy(context, selection), flags.verbose === true),
    )
  }
}
