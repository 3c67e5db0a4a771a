import { Args, Flags } from '@oclif/core'
import { hasGaps } from '../../src/operations/coverage.js'
import { status } from '../../src/operations/status.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { coverageJson } from '../../src/ui/coverage.js'
import { kubeFlags } from '../../src/ui/kube-flags.js'
import { kubeletProxyFlag } from '../../src/ui/reach-proxy.js'
import { reachFlags, roleFlag, selectionOf } from '../../src/ui/run-flags.js'
import { statusJson, statusText } from '../../src/ui/statuses.js'
import { withRun } from '../../src/ui/with-run.js'

export default class CertsStatus extends CertletCommand {
  static override summary = 'Show what each kubelet serves now, against what it should.'
  static override description =
    'Changes nothing, and needs no CA key. Exits 0 only if every node is ok, and none went unseen.'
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
    ...reachFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(CertsStatus)
    const selection = selectionOf(argv, flags)
    const report = await withRun({ ...flags, 'dry-run': true }, (run) => status(run, selection))
    const { nodes } = report
    const prometheus = flags.output === 'prometheus' && (await import('../../src/ui/prometheus.js'))
    return {
      json: { nodes: nodes.map(statusJson), ...coverageJson(report) },
      text: prometheus ? await prometheus.prometheusText(report) : statusText(report, flags.verbose === true),
      failed: hasGaps(report) || nodes.some((node) => node.status !== 'ok'),
    }
  }
}
