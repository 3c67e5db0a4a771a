import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { loginFlags } from '../../src/core/cli/login-flags.js'
import { connectionFlags } from '../../src/core/cli/run-flags.js'
import { CHECKS, givenFields, nodeFlags, waitFlags, waitWithFlags } from '../../src/features/nodes/index.js'
import { parseName } from '../../src/lib/x509/names.js'

export default class NodeWait extends CertletCommand {
  static override summary = "Wait until a machine's own set-up has finished."
  static override description =
    'Waits for the file that Cluster API writes after a successful join, or for another file. The node need not be ' +
    'recorded, or up yet. Nothing is written, on the node or here.'
  static override examples = [
    '<%= config.bin %> node wait worker-1 --target 192.0.2.11 --user ops',
    '<%= config.bin %> node wait worker-2 --check guest-agent --via qga --target /run/qemu/worker-2.sock',
    '<%= config.bin %> node wait worker-3 --sentinel /var/lib/cloud/instance/boot-finished --wait-timeout 5m',
  ]
  static override args = {
    name: Args.string({ required: true, ignoreStdin: true, description: "The node's name in Kubernetes." }),
  }
  static override flags = {
    check: Flags.option({ options: CHECKS })({
      summary: 'How to check; none does not wait. Default: the way the node is reached.',
      helpGroup: 'WAIT',
    }),
    ...waitFlags,
    target: nodeFlags.target,
    ...loginFlags,
    ...connectionFlags,
    ...kubeFlags,
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(NodeWait)
    const { name, check, sentinel, waitedMs } = await waitWithFlags(flags, {
      name: parseName(args.name, 'the node name'),
      given: givenFields(flags, flags.dir),
      check: flags.check,
      anyMachine: false,
    })
    const found = check !== 'none'
    return {
      json: { name, check, sentinel, found, waitedSeconds: waitedMs / 1000 },
      text: found ? `${name} is ready: ${sentinel} exists.` : `${name} was not checked.`,
    }
  }
}
