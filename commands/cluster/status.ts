import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { roleFlag, selectionOf } from '../../src/core/cli/run-flags.js'
import { termList } from '../../src/core/cli/term-list.js'
import {
  clusterFlags,
  clusterStatus,
  clusterStatusCsv,
  clusterStatusJson,
  clusterStatusMetrics,
  clusterStatusText,
  isAllOk,
  type StatusRow,
  withCluster,
} from '../../src/features/cluster-certs/index.js'

const KINDS = termList<StatusRow['kind']>("A certificate's kind is one of:", {
  ca: "One of kubeadm's CAs.",
  leaf: "One of kubeadm's pairs and kubeconfigs, or a kubelet's login.",
  loopback: 'The one that the API server keeps in memory.',
  'kubelet-serving': 'What a kubelet serves. Only certs status judges its issuer and names.',
  kubeconfig: 'Your own login, unless you choose nodes. kubeconfig-ca is a cluster there with only an earlier CA.',
  'ca-copy': 'A copy of a CA that missed an extension or a rotation. csr-signer is the one that signs CSRs.',
  pod: 'A pod that mounted the CA before it changed.',
  other: "Any other under a control plane's /etc/kubernetes, except in backups and files from 1 MiB.",
})

const STATUSES = termList<StatusRow['status']>('It has the first status that applies:', {
  unreadable: 'The file is missing or damaged.',
  expired: 'It has ended.',
  'key-mismatch': "Its key is missing, damaged or another's.",
  untrusted: 'No valid CA vouches for it, it is not valid yet, or it lacks a needed cross-certificate.',
  stale: 'A process or a copy still holds the earlier one.',
  'not-serving': 'Its process completes no handshake.',
  expiring:
    'Under a third of its life is left, or a tenth if a kubelet renews it. A CA must also be in its last year, and an "other" leaf in its last 30 days.',
  unchecked: 'The node has no openssl, a file cannot be decoded, or pods cannot be listed.',
  ok: 'None of these.',
})

export default class ClusterStatus extends CertletCommand {
  static override summary = 'List every certificate in the cluster, on disk and as served.'
  static override description =
    "Covers kubeadm's CAs and certificates, each kubelet's login and serving certificate, and your own kubeconfig. " +
    'Changes nothing, and works with the API down. Exits 0 only if all are ok, no node went unseen, and any CA ' +
    'rotation is in the stage overlap. A node is unseen if its login fails, it runs Windows, or an agent manages it.' +
    KINDS +
    STATUSES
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
