import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { askClusterUid } from '../src/core/cli/default-dir.js'
import { caKeyFileFlag, dryRunFlag, repeatableFlag, textFlag } from '../src/core/cli/flags.js'
import { kubeFlags } from '../src/core/cli/kube-flags.js'
import { loginFlags } from '../src/core/cli/login-flags.js'
import { connectionFlags, rolloutFlags, rolloutOptions, timeoutOf } from '../src/core/cli/run-flags.js'
import { checkNode } from '../src/core/folder/config/schema.js'
import { parseImage } from '../src/core/folder/config/values.js'
import { parseCidrs } from '../src/core/service/serve-flags.js'
import { givenFields } from '../src/features/nodes/index.js'
import { defaultFolder, openFolderOrNone, planSetup, planUndo, runPlan } from '../src/features/setup/index.js'
import { parseSuffixes } from '../src/features/signer/index.js'
import { apiServerTimeoutFlag, parseApiServerTimeout } from '../src/features/trust/index.js'

const { role: _role, resume: _resume, ...paceFlags } = rolloutFlags
const { 'infra-kubeconfig': _infraKubeconfig, 'infra-context': _infraContext, ...sshFlags } = connectionFlags

export default class Setup extends CertletCommand {
  static override summary = 'Give a kubeadm cluster verified kubelets, and certificates that renew by themselves.'
  static override description =
    'Shows its plan first, and asks. Run again, it changes only what is missing. Without --dir it uses this ' +
    'directory if that is empty or a cluster folder, and otherwise a folder in ~/.certlet.'
  static override examples = [
    '<%= config.bin %> setup --via pod',
    '<%= config.bin %> setup --user ops --dry-run',
    '<%= config.bin %> setup --via pod --dir production --image mirror.example.com/node:24 --yes',
    '<%= config.bin %> setup --undo',
  ]
  static override flags = {
    yes: Flags.boolean({ char: 'y', summary: 'Carry out the plan without asking.' }),
    undo: Flags.boolean({
      summary: 'Take the cluster back to stock. The cluster folder and its CA stay.',
      exclusive: ['image', 'allow-cidr', 'allow-dns-suffix'],
    }),
    'dry-run': dryRunFlag,
    verbose: Flags.boolean({ char: 'v', summary: 'Show each change in the plan.' }),
    ...loginFlags,
    via: Flags.option({ options: ['ssh', 'openssh', 'pod'] as const })({
      summary: 'How to reach the nodes. pod needs only the kubeconfig. Default: as recorded, or ssh.',
    }),
    ...sshFlags,
    image: textFlag('A mirror of the Node.js image that the signer and the renewer run on.', 'IMAGE'),
    'allow-cidr': repeatableFlag("Let new Nodes claim addresses in this range, besides the nodes' subnets.", 'CIDR'),
    'allow-dns-suffix': repeatableFlag('Let new Nodes claim names in this domain.', 'DOMAIN'),
    'skip-node': repeatableFlag('Leave out the workers of this name or pattern; they lose logs and exec.', 'NAME'),
    ...kubeFlags,
    ...paceFlags,
    'api-server-timeout': apiServerTimeoutFlag,
    'ca-key-file': caKeyFileFlag,
    force: Flags.boolean({
      summary:
        'Restart a kubelet even if an upgrade looks half done. With --undo, also go on if a client would reject kubelets.',
      helpGroup: 'ADVANCED',
    }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags, metadata } = await this.parse(Setup)
    const { image, kubeconfig, context } = flags
    if (image !== undefined) parseImage(image, '--image')
    const given = {
      ...rolloutOptions(flags),
      apiServerTimeoutMs: parseApiServerTimeout(flags['api-server-timeout']),
      caKeyFile: flags['ca-key-file'],
      force: flags.force === true,
      skipNodes: flags['skip-node'] ?? [],
      image,
      allowCidrs: parseCidrs('allow-cidr', flags['allow-cidr']),
      allowDnsSuffixes: parseSuffixes(flags['allow-dns-suffix']),
    }
    checkNode({ name: 'node', ...givenFields(flags, flags.dir) })
    const kube = { kubeconfig, context, timeoutMs: timeoutOf(flags.timeout) }
    const dir = metadata.flags.dir?.setFromDefault ? await defaultFolder(() => askClusterUid(kube)) : flags.dir
    const options = { ...given, login: givenFields(flags, dir) }
    const plan = flags.undo ? planUndo : planSetup
    // Here --image is not the image of the pods that reach nodes.
    return runPlan(
      { ...flags, dir, image: undefined },
      { openFolder: () => openFolderOrNone(dir), plan: (planning) => plan(planning, options) },
    )
  }
}
