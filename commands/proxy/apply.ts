import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { reachFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { applyProxy, checkHostFlag, parseCheckHost } from '../../src/features/proxy/index.js'

export default class ProxyApply extends CertletCommand {
  static override summary = "Give the nodes' container runtime and kubelet the proxy settings, in place."
  static override description =
    'Checks from each node that the proxy answers and takes the credentials, restarts only what changed, and proves ' +
    'that the processes have the settings and the kubelet serves; otherwise the node goes back. With no proxy set, ' +
    'it removes what certlet wrote.'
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
      summary: 'Go on although the proxy refuses, another checkout set it, or a restart could harm an upgrade or pods.',
    }),
    ...rolloutFlags,
    ...reachFlags,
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
