import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { table } from '../../src/core/cli/table.js'
import { listTokens } from '../../src/features/enrollment/index.js'

export default class TokenList extends CertletCommand {
  static override summary = 'List the tokens that can still be used, without their secrets.'
  static override examples = ['<%= config.bin %> token list', '<%= config.bin %> token list --all --json']
  static override flags = { all: Flags.boolean({ summary: 'List used, revoked and expired tokens too.' }) }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(TokenList)
    const tokens = listTokens(flags.dir).filter(({ status }) => flags.all || status === 'valid')
    const rows = tokens.map(({ id, node, status, expiresAt }) => [id, node, status, expiresAt.replace(/\.\d+/, '')])
    const none = 'No token can be used now. Make one with: certlet token create NAME'
    return { json: { tokens }, text: rows.length > 0 ? table(['ID', 'NODE', 'STATUS', 'EXPIRES'], rows) : none }
  }
}
