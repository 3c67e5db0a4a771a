import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { loginFlags } from '../../src/core/cli/login-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { connectionFlags, settleFlag, settleOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import { givenFields, nodeFlags, removeSecrets } from '../../src/features/nodes/index.js'
import { InputError } from '../../src/lib/errors.js'

export default class NodeRemoveSecrets extends CertletCommand {
  static override summary = "Remove the CA key and the proxy's password from machines that should no longer have them."
  static override description =
    'A machine that did not answer when it was removed, pruned or demoted may still hold them, and doctor reports it. ' +
    'This tries again, on the named machines or on all of them.'
  static override examples = [
    '<%= config.bin %> node remove-secrets',
    '<%= config.bin %> node remove-secrets cp-3 --target 192.0.2.13 --user ops',
    '<%= config.bin %> node remove-secrets cp-3 --wiped',
  ]
  static override strict = false
  static override args = { name: Args.string({ ignoreStdin: true, description: 'Machines that doctor names.' }) }
  static override flags = {
    wiped: Flags.boolean({
      summary: "Do not log in; record that the machine's disk is wiped, or that the secret has been replaced.",
    }),
    target: nodeFlags.target,
    ...loginFlags,
    'pki-dir': nodeFlags['pki-dir'],
    'kubelet-port': nodeFlags['kubelet-port'],
    'restart-command': nodeFlags['restart-command'],
    ...connectionFlags,
    ...kubeFlags,
    settle: settleFlag,
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(NodeRemoveSecrets)
    const names = argv.map(String)
    if (flags.wiped && names.length === 0) throw new InputError('usage', '--wiped needs names', 'Name the machines.')
    if (flags.target !== undefined && names.length !== 1)
      throw new InputError('usage', '--target is for one machine', 'Name that machine alone.')
    const options = {
      names,
      login: givenFields(flags, flags.dir),
      wiped: flags.wiped === true,
      caKeyFile: flags['ca-key-file'],
      settleMs: settleOf(flags.settle),
    }
    const done = await withContext(flags, (context) => removeSecrets(context, options), { askCluster: false })
    const report = runReport(done, flags['dry-run'] === true)
    return done.nodes.length > 0 ? report : { ...report, text: 'No machine has leftover secrets.' }
  }
}
