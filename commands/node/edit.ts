import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { runReport } from '../../src/core/cli/results.js'
import {
  connectionFlags,
  renewFlags,
  renewOptions,
  rolloutFlags,
  rolloutOptions,
  selectionOf,
} from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import {
  concernsSigner,
  type EditsReport,
  editNodes,
  givenFields,
  nodeFlags,
  nodeJson,
  readHostKey,
} from '../../src/features/nodes/index.js'
import { InputError } from '../../src/lib/errors.js'
import { printable } from '../../src/lib/text.js'

const OPTIONAL = [
  'user',
  'port',
  'identity',
  'sudo',
  'bastion',
  'bastion-user',
  'bastion-port',
  'kubelet-port',
  'pki-dir',
  'restart-command',
  'host-key',
]

const fieldOf = (flag: string): string => flag.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase())
const shown = (value: unknown): string => printable(String(value ?? '')) || '(none)'

export default class NodeEdit extends CertletCommand {
  static override summary = "Change a node's entry, or move nodes to or from the signer."
  static override description =
    'A change of role reaches the node, to hand over the CA key or take it back. New names reach the certificate ' +
    'at the next rotation. --managed-by signer turns serverTLSBootstrap on, and --managed-by certlet turns it off: ' +
    'each restarts the kubelets through a rollout, and puts back one that is not proven.'
  static override examples = [
    '<%= config.bin %> node edit worker-1 --extra-sans worker-1.example.com',
    '<%= config.bin %> node edit cp-3 --role worker',
    '<%= config.bin %> node edit worker-2 --unset bastion',
    '<%= config.bin %> node edit worker-4 --managed-by agent --host-key ssh_host_ed25519_key.pub',
    "<%= config.bin %> node edit 'worker-*' --managed-by signer --kubeconfig admin.conf",
    '<%= config.bin %> node edit worker-1 --managed-by certlet',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'A recorded node; to move nodes, names or patterns.' }),
  }
  static override flags = {
    ...rolloutFlags,
    ...nodeFlags,
    'host-key': Flags.string({
      summary: 'The public SSH host key with which it may enroll: a .pub file or ssh-keyscan output, or its text.',
      helpValue: 'FILE|TEXT',
      helpGroup: 'NODE',
    }),
    unset: Flags.string({
      summary: 'Take a field out of the entry.',
      options: OPTIONAL,
      multiple: true,
      multipleNonGreedy: true,
      delimiter: ',',
      helpValue: 'FLAG',
    }),
    ...connectionFlags,
    ...kubeFlags,
    'ca-key-file': renewFlags['ca-key-file'],
    force: Flags.boolean({ summary: 'Move a node even if an upgrade looks half done.' }),
    'replace-ca': renewFlags['replace-ca'],
    verbose: renewFlags.verbose,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(NodeEdit)
    const unset = Object.fromEntries((flags.unset ?? []).map((flag) => [fieldOf(flag), undefined]))
    const hostKey = flags['host-key'] === undefined ? {} : { hostKey: readHostKey(flags['host-key']) }
    const given = { ...unset, ...givenFields(flags, flags.dir), ...hostKey }
    if (Object.keys(given).length === 0)
      throw new InputError('usage', 'no flag says what to change', 'See certlet node edit --help.')
    const options = {
      // Here --role is a field of the entry, and chooses no nodes.
      ...selectionOf(argv, { resume: flags.resume }, { all: false }),
      ...rolloutOptions(flags),
      ...renewOptions({ ...flags, 'no-restart': false }),
      given,
    }
    const askCluster = [flags.kubeconfig, flags.context].some(Boolean) || concernsSigner(flags.dir, options)
    const report = await withContext(flags, (context) => editNodes(context, options), { askCluster })
    const dryRun = flags['dry-run'] === true
    const { nodes, changes, needsRotation, notices, moved } = report
    const [{ name = '' } = {}] = nodes
    const lines = changes.map(({ field, from, to }) => `${name}: ${field}: ${shown(from)} → ${shown(to)}`)
    if (moved) return moveReport(report, runReport(moved, dryRun), nodes.length === 1 ? lines : [])
    if (changes.length === 0) lines.push(`${name}: the entry says so already`)
    lines.push(...notices)
    if (dryRun) lines.push('This was a dry run: nothing was changed.')
    else if (needsRotation) lines.push(`To bring its certificate up to date: certlet certs rotate ${name}`)
    return { json: { nodes: nodes.map(nodeJson), changes, notices, dryRun }, text: lines.join('\n') }
  }
}

/** What any rollout reports, and with each node its entry. */
function moveReport({ nodes, changes, notices }: EditsReport, rollout: Report, lines: readonly string[]): Report {
  const entries = new Map(nodes.map((node) => [node.name, nodeJson(node)]))
  const json = rollout.json as { nodes: { name: string }[] }
  return {
    ...rollout,
    json: { ...json, nodes: json.nodes.map((node) => ({ ...entries.get(node.name), ...node })), changes, notices },
    text: [...lines, ...notices, rollout.text].join('\n'),
  }
}
