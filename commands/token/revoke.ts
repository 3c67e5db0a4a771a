import { Args } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { revokeTokens } from '../../src/features/enrollment/index.js'
import { printable } from '../../src/lib/text.js'

export default class TokenRevoke extends CertletCommand {
  static override summary = 'Revoke tokens that have not been used.'
  static override description =
    'A running service refuses them from its next request on. To shut out a node that has enrolled, use node remove.'
  static override examples = ['<%= config.bin %> token revoke 3f9c2a7be014', '<%= config.bin %> token revoke worker-4']
  static override strict = false
  static override args = {
    token: Args.string({
      required: true,
      ignoreStdin: true,
      description: "A token's ID, or a node's name for all its tokens.",
    }),
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(TokenRevoke)
    const tokens = await revokeTokens(flags.dir, argv.map(String))
    const lines = tokens.map(({ id, node }) => printable(`Revoked token ${id} of ${node}.`))
    const none =
      'Those tokens are already used, revoked or expired. To shut out an enrolled node, run: certlet node remove'
    return { json: { tokens }, text: lines.join('\n') || none }
  }
}
