import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { runDemo } from '../src/features/demo/index.js'
import { CertletError } from '../src/lib/errors.js'

export default class DemoCommand extends CertletCommand {
  static override summary = 'See the main jobs on a sandbox cluster, with no root or Docker.'
  static override description =
    'Starts three SSH servers on 127.0.0.1, with stand-ins for the kubelets and a control plane. The real commands ' +
    'and node scripts repair an expired cluster there, and give its kubelets certificates that clients can verify. ' +
    'Everything lives in one temporary folder, which is removed at the end; --dir is not used.'
  static override examples = ['<%= config.bin %> demo', '<%= config.bin %> demo --keep']
  static override flags = {
    keep: Flags.boolean({ summary: 'Leave the nodes up until Ctrl-C, and print commands to try.' }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(DemoCommand)
    return runDemo(flags, stopSignal())
  }
}

function stopSignal(): AbortSignal {
  const controller = new AbortController()
  const reason = new CertletError('interrupted', 'the demo was stopped', 'Its sandbox was removed.')
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => controller.abort(reason))
  return controller.signal
}
