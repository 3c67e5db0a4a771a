import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { runDemo } from '../src/features/demo/index.js'
import { CertletError } from '../src/lib/errors.js'

export default class DemoCommand extends CertletCommand {
  static override summary = 'See the main job on sandbox nodes, with no root, Docker or cluster.'
  static override description =
    'Starts three SSH servers and stand-in kubelets on 127.0.0.1, and runs the real commands and node scripts on ' +
    'them. Everything lives in one temporary folder, which is removed at the end; --dir is not used.'
  static override examples = ['<%= config.bin %> demo', '<%= config.bin %> demo --keep']
  static override flags = {
    keep: Flags.boolean({ summary: 'Leave the nodes up until Ctrl-C, and print commands to try.' }),
  }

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
