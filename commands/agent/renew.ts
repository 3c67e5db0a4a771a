import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { agentFlags, agentOverrides, renew, withAgent } from '../../src/features/enrollment/index.js'

export default class AgentRenew extends CertletCommand {
  static override summary = "Renew this node's certificate if it is due, and keep its CA bundle up to date."
  static override description =
    'Run it from a timer. The node proves who it is with its current key. A server, CA or setting that you give ' +
    'replaces the remembered one, once the service has answered.'
  static override examples = [
    '<%= config.bin %> agent renew',
    '<%= config.bin %> agent renew --force',
    '<%= config.bin %> agent renew --server https://ca.example.com:8443 --ca-file kubelet-ca.crt',
  ]
  static override flags = {
    ...agentFlags,
    force: Flags.boolean({ summary: 'Renew now, and restart the kubelet even if an upgrade looks half done.' }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(AgentRenew)
    const given = agentOverrides(flags)
    return withAgent(flags, (options) => renew(given, options))
  }
}
