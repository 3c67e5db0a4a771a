import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { sshProxyNotice } from '../../src/core/cli/proxy-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import { connectionFlags, renewFlags, renewOptions, settleFlag, settleOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import type { Context } from '../../src/core/context/context.js'
import { bootstrap, givenFields, nodeFlags, waitFlags, waitWithFlags } from '../../src/features/nodes/index.js'
import { checkHostFlag, parseCheckHost } from '../../src/features/proxy/index.js'
import { AnswerCache } from '../../src/lib/transport/answer-cache.js'
import { parseName } from '../../src/lib/x509/names.js'

export default class NodeBootstrap extends CertletCommand {
  static override aliases = ['node:join']
  static override summary = 'Record a node, and give its kubelet a certificate from the CA.'
  static override description =
    'Finds the names of the node, makes a key there, installs the certificate, restarts the kubelet if needed and checks ' +
    "that it serves that certificate. The node's flags are recorded. A node that is up to date is left alone."
  static override examples = [
    '<%= config.bin %> node bootstrap worker-1 --target 192.0.2.11 --user ops',
    '<%= config.bin %> node bootstrap cp-1 --role control-plane --extra-sans cp-1.example.com,203.0.113.7',
    '<%= config.bin %> node bootstrap worker-2 --bastion ops@jump.example.com --dry-run',
    '<%= config.bin %> node bootstrap worker-3 --target 192.0.2.13 --wait',
    '<%= config.bin %> node bootstrap worker-4 --target 192.0.2.14 --with-proxy',
  ]
  static override args = {
    name: Args.string({ required: true, ignoreStdin: true, description: "The node's name in Kubernetes." }),
  }
  static override flags = {
    ...nodeFlags,
    ...renewFlags,
    ...connectionFlags,
    ...kubeFlags,
    settle: settleFlag,
    replace: Flags.boolean({
      summary: 'Accept another machine under this name, and pin its identity.',
      helpGroup: 'ADVANCED',
    }),
    'with-proxy': Flags.boolean({
      summary: "Give the node this folder's proxy too, as proxy apply does.",
      helpGroup: 'PROXY',
    }),
    'check-host': { ...checkHostFlag, dependsOn: ['with-proxy'], helpGroup: 'PROXY' },
    wait: Flags.boolean({ summary: "First wait for the machine's own set-up, as node wait does.", helpGroup: 'WAIT' }),
    sentinel: { ...waitFlags.sentinel, dependsOn: ['wait'] },
    'wait-timeout': { ...waitFlags['wait-timeout'], dependsOn: ['wait'] },
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(NodeBootstrap)
    const options = {
      name: parseName(args.name, 'the node name'),
      given: givenFields(flags, flags.dir),
      replace: flags.replace === true,
      proxyCheck: flags['with-proxy'] ? parseCheckHost(flags['check-host']) : undefined,
      settleMs: settleOf(flags.settle),
      ...renewOptions(flags),
    }
    const { name, given, replace } = options
    const answers = new AnswerCache()
    if (flags.wait) await waitWithFlags(flags, { name, given, check: undefined, anyMachine: replace }, answers)
    const work = (context: Context) => {
      const advice = sshProxyNotice(flags, context.folder.settings.sshProxy)
      if (advice) context.progress.warn(advice)
      return bootstrap(context, options)
    }
    return runReport(await withContext(flags, work, { answers, allByPod: false }), flags['dry-run'] === true)
  }
}
