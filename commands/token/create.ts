import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { parseDurationFlag } from '../../src/core/cli/flags.js'
import { createToken } from '../../src/features/enrollment/index.js'
import { givenFields, nodeFlags } from '../../src/features/nodes/index.js'
import { formatDuration, SECOND, YEAR } from '../../src/lib/duration.js'

export default class TokenCreate extends CertletCommand {
  static override summary = 'Make a token with which one node may enroll once.'
  static override description =
    'Only the token goes to standard output. It cannot be shown again, as the folder keeps only its hash. ' +
    'A node that is not recorded yet is added, as managed by its agent.'
  static override examples = [
    '<%= config.bin %> token create worker-4 > worker-4.token',
    '<%= config.bin %> token create worker-5 --target 192.0.2.15 --ttl 15m',
  ]
  static override args = {
    name: Args.string({
      required: true,
      ignoreStdin: true,
      description: 'The name under which the kubelet registers.',
    }),
  }
  static override flags = {
    ttl: Flags.string({ summary: 'How long the token is valid.', default: '1h', helpValue: 'DURATION' }),
    target: nodeFlags.target,
    role: Flags.string({ summary: 'worker (the default) or control-plane.', helpValue: 'ROLE', helpGroup: 'NODE' }),
    'extra-sans': nodeFlags['extra-sans'],
  }

  protected async report(): Promise<Report> {
    const { args, flags } = await this.parse(TokenCreate)
    const ttlMs = parseDurationFlag('ttl', flags.ttl, { min: SECOND, max: YEAR })
    const made = await createToken(flags.dir, { name: args.name, ttlMs, given: givenFields(flags, flags.dir) })
    if (!flags.json) {
      process.stderr.write(
        `${made.recorded ? `Recorded ${made.node}. ` : ''}Token ${made.id} lets ${made.node} enroll once, within ${formatDuration(ttlMs)}.\n` +
          'Copy it and pki/kubelet-ca.crt to the node, and run there:\n' +
          '  certlet agent enroll --server URL --ca-file kubelet-ca.crt --token-file FILE\n',
      )
    }
    return { json: made, text: made.token }
  }
}
