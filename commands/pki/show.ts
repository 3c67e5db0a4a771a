import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag } from '../../src/core/cli/flags.js'
import { showPki } from '../../src/features/ca/index.js'

export default class PkiShow extends CertletCommand {
  static override summary = "Show the cluster's kubelet CA."
  static override description = 'It needs no key. A CA that cannot sign is shown too, with the reason.'
  static override examples = ['<%= config.bin %> pki show', '<%= config.bin %> pki show --json | jq -r .ca.fingerprint']
  static override flags = { 'ca-key-file': caKeyFileFlag }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiShow)
    return showPki(flags.dir, flags['ca-key-file'])
  }
}
