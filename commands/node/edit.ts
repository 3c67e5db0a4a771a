import { Args, Flags } from '@oclif/core'
import { readHostKey } from '../../src/cluster/host-key-source.js'
import { InputError } from '../../src/errors.js'
import { edit } from '../../src/operations/edit.js'
import { printable } from '../../src/text.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { caKeyFileFlag, dryRunFlag } from '../../src/ui/flags.js'
import { givenFields, nodeFlags } from '../../src/ui/node-flags.js'
import { nodeJson } from '../../src/ui/nodes.js'
import { reachFlags } from '../../src/ui/run-flags.js'
import { withRun } from '../../src/ui/with-run.js'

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
  static override summary = "Change a node's entry."
  static override description =
    'Only a change of role reaches the node, to hand over the CA key or take it back. New names reach the ' +
    'certificate at the next rotation.'
  static override examples = [
    '<%= config.bin %> node edit worker-1 --extra-sans worker-1.example.com',
    '<%= config.bin %> node edit cp-3 --role worker',
    '<%= config.bin %> node edit worker-2 --unset bastion',
    '<%= config.bin %> node edit worker-4 --managed-by agent --host-key ssh_host_ed25519_key.pub',
  ]
  static override args = { name: Args.string({ required: true, ignoreStdin: true, description: 'A recorded node.' }) }
  static override flags = {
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
    ...reachFlags,
    'ca-key-file': caKeyFileFlag,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(NodeEdit)
    const unset = Object.fromEntries((flags.unset ?? []).map((flag) => [fieldOf(flag), undefined]))
    const hostKey = flags['host-key'] === undefined ? {} : { hostKey: readHostKey(flags['host-key']) }
    const given = { ...unset, ...givenFields(flags, flags.dir), ...hostKey }
    if (Object.keys(given).length === 0)
      throw new InputError('usage', 'no flag says what to change', 'See certlet node edit --help.')
    const options = { name: args.name, given, caKeyFile: flags['ca-key-file'] }
    const { node, changes, needsRotation, notices } = await withRun(flags, (run) => edit(run, options), {
      askCluster: false,
    })
    const lines = changes.map(({ field, from, to }) => `${node.name}: ${field}: ${shown(from)} → ${shown(to)}`)
    if (changes.length === 0) lines.push(`${node.name}: the entry says so already`)
    lines.push(...notices)
    if (flags['dry-run']) lines.push('This was a dry run: nothing was changed.')
    else if (needsRotation) lines.push(`To bring its certificate up to date: certlet certs rotate ${node.name}`)
    return {
      json: { nodes: [nodeJson(node)], changes, notices, dryRun: flags['dry-run'] === true },
      text: lines.join('\n'),
    }
  }
}
