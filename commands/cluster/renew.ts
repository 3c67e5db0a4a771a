import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag, repeatableFlag, textFlag } from '../../src/core/cli/flags.js'
import { rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import {
  clusterFlags,
  parseLifetime,
  parseSanChange,
  renewCluster,
  renewReport,
  withCluster,
} from '../../src/features/cluster-certs/index.js'

export default class ClusterRenew extends CertletCommand {
  static override summary = "Renew kubeadm's certificates with no outage, or bring an expired cluster back."
  static override description =
    'Each control plane gets new keys and certificates, and proves them by handshakes and logins. The API server and ' +
    "etcd keep running; the scheduler and the controller manager restart. A kubelet's login is replaced only if the " +
    'kubelet cannot renew it. With --control-plane, this needs no cluster folder and no kubeconfig. ' +
    'Control planes go one at a time, and the first failure stops the run. The rollout flags apply to working ' +
    'workers; those that are down are repaired 64 at a time.'
  static override examples = [
    '<%= config.bin %> cluster renew --control-plane ops@cp-1',
    '<%= config.bin %> cluster renew --if-needed',
    '<%= config.bin %> cluster renew --if-needed --add-san api.example.com',
    '<%= config.bin %> cluster renew worker-3',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    'if-needed': Flags.boolean({ summary: 'Renew only what is in the last third of its life, or cannot be used.' }),
    lifetime: textFlag(
      "How long the new certificates last. By default a year, or as kubeadm's configuration says.",
      'TIME',
    ),
    'add-san': repeatableFlag("Add a DNS name or an address to every API server's certificate.", 'NAME'),
    'remove-san': repeatableFlag("Remove one from every API server's certificate.", 'NAME'),
    force: Flags.boolean({ summary: 'Restart a kubelet even if its upgrade is half done.', helpGroup: 'ADVANCED' }),
    ...clusterFlags,
    ...rolloutFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ClusterRenew)
    const options = {
      ...selectionOf(argv, flags),
      ...rolloutOptions(flags),
      ifNeeded: flags['if-needed'] === true,
      lifetimeMs: parseLifetime(flags.lifetime),
      sans: parseSanChange(flags['add-san'], flags['remove-san']),
      force: flags.force === true,
    }
    return renewReport(await withCluster(flags, (context) => renewCluster(context, options)), flags['dry-run'] === true)
  }
}
