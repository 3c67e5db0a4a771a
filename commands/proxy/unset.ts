import { Flags } from '@oclif/core'
import type { Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { PasswordSafeCommand, settingsReport, unsetProxy } from '../../src/features/proxy/index.js'

export default class ProxyUnset extends PasswordSafeCommand {
  static override summary = "Remove the nodes' proxy from the cluster folder."
  static override description =
    'It also deletes the stored credentials and the copy of the CA, but no file of yours. ' +
    'No node changes until certlet proxy apply.'
  static override examples = ['<%= config.bin %> proxy unset', '<%= config.bin %> proxy unset --all --dry-run']
  static override flags = {
    all: Flags.boolean({ summary: "Remove the proxy for certlet's own SSH connections too." }),
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(ProxyUnset)
    this.refuseArguments(argv)
    const dryRun = Boolean(flags['dry-run'])
    const result = await unsetProxy(flags.dir, { all: Boolean(flags.all), dryRun })
    const done =
      result.changed.length > 0
        ? `${dryRun ? 'Would remove' : 'Removed'} the proxy from certlet.yaml`
        : 'certlet.yaml names no proxy for the nodes'
    return settingsReport(done, result, dryRun, 'The nodes keep their proxy until you run: certlet proxy apply')
  }
}
