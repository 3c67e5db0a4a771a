import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { folderConnectionFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { applyProxy, checkHostFlag, parseCheckHost } from '../../src/features/proxy/index.js'

export default class ProxyApply extends CertletCommand {
  static override summary = "Apply the proxy settings to the nodes' container runtime and kubelet."
  static override description =
    'Each node first checks that the proxy answers and accepts the credentials. Only units whose settings differ ' +
    'are restarted. If they do not come back with the settings, the change is undone. With no proxy set, this ' +
    'removes the files that certlet wrote.'
  static override examples = [
    '<%= config.bin %> proxy apply --dry-run',
    '<%= config.bin %> proxy apply',
    "<%= config.bin %> proxy apply 'gpu-*' --check-host registry.example.com:5000",
    '<%= config.bin %> proxy apply --resume',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    'check-host': checkHostFlag,
    force: Flags.boolean({
      summary:
        'Apply even if the proxy refuses the registry, another checkout has newer settings, or a restart could ' +
        'disturb pods or an upgrade.',
      helpGroup: 'ADVANCED',
    }),
    ...rolloutFlags,
    ...folderConnectionFlags,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ProxyApply)
    const options = {
      ...selectionOf(argv, flags),
      ...rolloutOptions(flags),
      force: flags.force === true,
      upstream: parseCheckHost(flags['check-host']),
    }
    const report = await withContext(flags, (context) => applyProxy(context, options))
    return runReport(report, flags['dry-run'] === true, ({ restarted = [] }) => ({ restarted }))
  }
}
