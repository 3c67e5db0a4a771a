import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { coverageJson } from '../../src/core/cli/coverage.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { kubeletProxyFlag } from '../../src/core/cli/proxy-flags.js'
import { folderConnectionFlags, roleFlag, selectionOf } from '../../src/core/cli/run-flags.js'
import { termList } from '../../src/core/cli/term-list.js'
import { withContext } from '../../src/core/cli/with-context.js'
import type { Status } from '../../src/core/node/health.js'
import { hasGaps } from '../../src/core/rollout/coverage.js'
import { prometheusText, status, statusJson, statusText } from '../../src/features/kubelet-certs/index.js'

const STATUSES = termList<Status>('A node has the first status that applies:', {
  'not-enrolled': 'Its agent has not enrolled, or its key was revoked.',
  unreachable: 'The login failed, or an enrolled node did not answer.',
  'not-serving': 'The kubelet completes no handshake.',
  stale: "What is served differs from the node's files, or its configuration from its entry.",
  expired: 'The certificate has ended.',
  untrusted: 'It does not verify against the kubelet CA.',
  'san-drift': 'Its names are not those that it would get now.',
  expiring: 'Under a third of its life is left.',
  drift: 'Its CA, key type or lifetime is not what it would get now.',
  ok: 'None of these.',
})

export default class CertsStatus extends CertletCommand {
  static override summary = 'Check the certificate that each kubelet serves.'
  static override description =
    "Covers only the kubelets' serving certificates. For kubeadm's, whose expiry takes a cluster down, run certlet " +
    'cluster status. Changes nothing, and needs no CA key. Exits 0 only if every node was checked and is ok. With a ' +
    "kubeconfig, a Node that the folder lacks fails too, and the API server's last 30 days bring a warning." +
    STATUSES
  static override examples = [
    '<%= config.bin %> certs status',
    '<%= config.bin %> certs status worker-1 --json',
    '<%= config.bin %> certs status --output prometheus',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Names or patterns; all nodes if there are none.' }),
  }
  static override flags = {
    verbose: Flags.boolean({ char: 'v', summary: "Show each certificate's serial and names." }),
    output: Flags.option({ options: ['table', 'prometheus'] as const })({
      char: 'o',
      summary: "A table, or metrics for node_exporter's textfile collector.",
      exclusive: ['json'],
    }),
    role: roleFlag,
    ...folderConnectionFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(CertsStatus)
    const selection = selectionOf(argv, flags)
    const report = await withContext({ ...flags, 'dry-run': true }, (context) => status(context, selection))
    const { nodes } = report
    return {
      json: { nodes: nodes.map(statusJson), ...coverageJson(report) },
      text: flags.output === 'prometheus' ? await prometheusText(report) : statusText(report, flags.verbose === true),
      failed: hasGaps(report) || nodes.some((node) => node.status !== 'ok'),
    }
  }
}
