import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { connectionFlags, rolloutFlags, rolloutOptions, selectionOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { removeOrRetry } from '../../src/features/nodes/index.js'
import { listed } from '../../src/lib/text.js'

export default class NodeRemove extends CertletCommand {
  static override summary = "Forget nodes, and take the CA key and the proxy's password back from them."
  static override description =
    'A removed node keeps its certificate, which stays valid until it expires. A dead node can be removed too: ' +
    'what it may hold stays on record, for node remove-secrets. ' +
    'With --restore the node also goes back to a self-signed pair, and nothing of certlet stays on it.'
  static override examples = [
    '<%= config.bin %> node remove worker-3',
    '<%= config.bin %> node remove worker-1 worker-2 --restore',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'The nodes to remove.' }),
  }
  static override flags = {
    restore: Flags.boolean({ summary: 'Leave the node with plain self-signed files, as before certlet.' }),
    force: Flags.boolean({
      summary:
        'Go on although a guard objects, or the node has the only copy of the CA key, which is then saved in pki/.',
    }),
    ...rolloutFlags,
    ...connectionFlags,
    ...kubeFlags,
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(NodeRemove)
    const options = {
      restore: flags.restore === true || flags.resume === true,
      force: flags.force === true,
      caKeyFile: flags['ca-key-file'],
      kube: { kubeconfig: flags.kubeconfig, context: flags.context },
      ...selectionOf(argv, flags, { all: false }),
      ...rolloutOptions(flags),
    }
    const done = await withContext(flags, (context) => removeOrRetry(context, options), { askCluster: options.restore })
    const { json, text, failed } = runReport(done, flags['dry-run'] === true)
    const lines = flags['dry-run'] || failed ? [text] : []
    if (done.removed.length > 0) lines.push(`Removed ${listed(done.removed)}.`)
    if (failed && options.restore && !flags['dry-run'])
      lines.push('A node that was not restored stays recorded. To forget it anyway, leave out --restore.')
    return { json: { ...json, removed: done.removed }, text: lines.join('\n'), failed }
  }
}
