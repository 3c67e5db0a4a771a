import { Args, Flags } from '@oclif/core'
import { selectNodes } from '../../src/operations/select.js'
import { status } from '../../src/operations/status.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { reachFlags } from '../../src/ui/run-flags.js'
import { statusJson, statusText } from '../../src/ui/statuses.js'
import { withRun } from '../../src/ui/with-run.js'

export default class CertsStatus extends CertletCommand {
  static override summary = 'Show what each kubelet serves now, against what it should.'
  static override description = 'Changes nothing, and needs no CA key. Exits 0 only if every node is ok.'
  static override examples = ['<%= config.bin %> certs status', '<%= config.bin %> certs status worker-1 --json']
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'The nodes to check; all if none is named.' }),
  }
  static override flags = {
    verbose: Flags.boolean({ char: 'v', summary: "Show each certificate's serial and names." }),
    ...reachFlags,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(CertsStatus)
    const nodes = await withRun({ ...flags, 'dry-run': true }, (run) =>
      status(run, selectNodes(run.folder, argv.map(String))),
    )
    return {
      json: { nodes: nodes.map(statusJson) },
      text: statusText(nodes, flags.verbose === true),
      failed: nodes.some((node) => node.status !== 'ok'),
    }
  }
}
