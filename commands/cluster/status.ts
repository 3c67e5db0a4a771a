import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { roleFlag, selectionOf } from '../../src/core/cli/run-flags.js'
import {
  clusterFlags,
  clusterStatus,
  clusterStatusCsv,
  clusterStatusJson,
  clusterStatusMetrics,
  clusterStatusText,
  isAllOk,
  withCluster,
} from '../../src/features/cluster-certs/index.js'

export default class ClusterStatus extends CertletCommand {
  static override summary = 'List every certificate in the cluster, on disk and as served.'
  static override description =
    "Covers kubeadm's CAs and certificates, each kubelet's login and serving certificate, and your own kubeconfig. " +
    'Changes nothing, and works with the API down. Exits 0 only if all are ok and no node went unseen.'
  static override examples = [
    '<%= config.bin %> cluster status --control-plane ops@cp-1',
    '<%= config.bin %> cluster status --role control-plane --verbose',
    '<%= config.bin %> cluster status --output csv',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    verbose: Flags.boolean({ char: 'v', summary: 'Give each certificate a line of its own, with its node and path.' }),
    output: Flags.option({ options: ['table', 'csv', 'prometheus'] as const })({
      char: 'o',
      summary: "A table, CSV, or metrics for node_exporter's textfile collector.",
      exclusive: ['json'],
    }),
    role: roleFlag,
    ...clusterFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ClusterStatus)
    const selection = selectionOf(argv, flags)
    const status = await withCluster({ ...flags, 'dry-run': true }, (context) => clusterStatus(context, selection))
    const formats = {
      table: () => clusterStatusText(status, flags.verbose === true),
      csv: () => clusterStatusCsv(status),
      prometheus: () => clusterStatusMetrics(status),
    }
    return {
      json: clusterStatusJson(status),
      text: await formats[flags.output ?? 'table'](),
      failed: !isAllOk(status),
    }
  }
}
