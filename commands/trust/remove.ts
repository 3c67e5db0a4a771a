import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { errorLines } from '../../src/core/cli/error.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { folderConnectionFlags, settleFlag, settleOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import {
  apiServerTimeoutFlag,
  parseApiServerTimeout,
  removeTrust,
  trustJson,
  trustText,
} from '../../src/features/trust/index.js'

export default class TrustRemove extends CertletCommand {
  static override summary = 'Put the API servers and metrics-server back as they were before "trust apply".'
  static override description =
    'API servers restart one at a time, and kubelets keep their certificates. It needs no CA key. With the API down ' +
    'it still changes the control planes; run it again for the rest.'
  static override examples = ['<%= config.bin %> trust remove --dry-run', '<%= config.bin %> trust remove']
  static override flags = {
    force: Flags.boolean({
      summary: 'Go on although a client would then reject kubelets, or a control plane is not recorded.',
    }),
    'api-server-timeout': apiServerTimeoutFlag,
    settle: settleFlag,
    ...folderConnectionFlags,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(TrustRemove)
    const apiServerTimeoutMs = parseApiServerTimeout(flags['api-server-timeout'])
    const options = { force: flags.force === true, apiServerTimeoutMs, settleMs: settleOf(flags.settle) }
    const report = await withContext(flags, (context) => removeTrust(context, options))
    const dryRun = flags['dry-run'] === true
    const errors = report.errors.map(({ code, message, hint }) => ({ code, message, hint }))
    for (const { message, hint } of errors) process.stderr.write(`${errorLines(message, hint)}\n`)
    const failed = errors.length > 0
    const closing = failed ? 'Not everything was put back.' : 'Done. Kubelets keep their certificates.'
    return { json: { ...trustJson(report, dryRun), errors }, text: trustText(report, dryRun, [closing]), failed }
  }
}
