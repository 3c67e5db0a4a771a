import { Args, Flags } from '@oclif/core'
import { InputError } from '../../src/errors.js'
import { showProxy } from '../../src/operations/proxy/show.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { kubeFlags } from '../../src/ui/kube-flags.js'
import { surveyReport } from '../../src/ui/proxy-survey.js'
import { reachFlags, roleFlag, selectionOf } from '../../src/ui/run-flags.js'
import { withRun } from '../../src/ui/with-run.js'

export default class ProxyShow extends CertletCommand {
  static override summary = 'Show the proxy settings, and what each node really runs with.'
  static override description = 'Changes nothing, and shows no password. Exits 0 only if every node is as wanted.'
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
    'settings-only': Flags.boolean({ summary: 'Show the wanted settings, and reach no node.', exclusive: ['role'] }),
    verbose: Flags.boolean({ char: 'v', summary: 'List every node, and the whole of each NO_PROXY.' }),
    role: roleFlag,
    ...reachFlags,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ProxyShow)
    if (flags['settings-only'] && argv.length > 0)
      throw new InputError('usage', '--settings-only reaches no node', 'Leave out the names, or the flag.')
    const selection = flags['settings-only'] ? undefined : selectionOf(argv, flags)
    return withRun({ ...flags, 'dry-run': true }, async (run) =>
      surveyReport(await showProxy(run, selection), run.folder.settings.proxy?.caFile, flags.verbose === true),
    )
  }
}
