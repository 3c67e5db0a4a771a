import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { kubeletProxyFlag } from '../../src/core/cli/proxy-flags.js'
import {
  folderConnectionFlags,
  renewFlags,
  renewOptions,
  rolloutFlags,
  rolloutOptions,
  selectionOf,
} from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import {
  abortRotation,
  caLifetimeFlag,
  finishRotation,
  parseCaLifetime,
  rotateCa,
  rotationReport,
} from '../../src/features/ca/index.js'
import { InputError } from '../../src/lib/errors.js'
import { KEY_TYPES } from '../../src/lib/x509/keys.js'

const FORWARD_ONLY = ['compromised', 'clients-ready', 'lost-key', 'self-signed', 'key-type', 'lifetime', 'role']

export default class PkiRotate extends CertletCommand {
  static override summary = 'Replace the kubelet CA, with no failed handshake.'
  static override description =
    'The bundle of both CAs goes to nodes and clients; then every kubelet gets a certificate from the new CA, with a ' +
    'cross-certificate for clients that have only the old one. --finish retires the old CA. An interrupted rotation ' +
    'continues when you run this again, and "pki show" gives its stage.'
  static override examples = [
    '<%= config.bin %> pki rotate',
    '<%= config.bin %> pki rotate --finish',
    '<%= config.bin %> pki rotate --abort',
    '<%= config.bin %> pki rotate --compromised --max-unavailable 50%',
    '<%= config.bin %> pki rotate --ca-key-file old.key --new-key-file new.key',
  ]
  static override strict = false
  static override args = {
    name: Args.string({ ignoreStdin: true, description: 'Reissue only to these nodes for now; names or patterns.' }),
  }
  static override flags = {
    finish: Flags.boolean({
      summary: 'Retire the old CA, if nothing needs it.',
      exclusive: ['abort', ...FORWARD_ONLY],
    }),
    abort: Flags.boolean({ summary: 'Go back to the old CA, from any stage.', exclusive: FORWARD_ONLY }),
    compromised: Flags.boolean({
      summary: 'Drop the old CA at once. Clients reject kubelets until they have the new one.',
      exclusive: ['clients-ready'],
    }),
    'clients-ready': Flags.boolean({
      summary: 'Confirm that every client has the bundle. Needed if there is no cross-certificate.',
    }),
    'lost-key': Flags.boolean({
      summary: 'Rotate without the old key, and so without a cross-certificate.',
      helpGroup: 'ADVANCED',
    }),
    'self-signed': Flags.boolean({
      summary: 'Replace a CA that another CA signed with a self-signed one.',
      helpGroup: 'NEW CA',
    }),
    'new-key-file': Flags.string({
      summary: 'Keep the new key in this file, not in the cluster folder. A key that is there already is used.',
      helpGroup: 'NEW CA',
      helpValue: 'FILE',
    }),
    'key-type': Flags.option({ options: KEY_TYPES })({
      summary: "The new CA's key type. Default: that of the old CA.",
      helpGroup: 'NEW CA',
    }),
    lifetime: { ...caLifetimeFlag, helpGroup: 'NEW CA' },
    ...renewFlags,
    ...rolloutFlags,
    resume: Flags.boolean({ summary: 'Continue the rotation under way, and never begin one.', helpGroup: 'ROLLOUT' }),
    ...folderConnectionFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(PkiRotate)
    const { finish, abort } = flags
    if ((finish || abort) && argv.length > 0) {
      throw new InputError('usage', `--${finish ? 'finish' : 'abort'} is for all nodes`, 'Leave out the names.')
    }
    const options = {
      ...selectionOf(argv, flags),
      ...renewOptions(flags),
      ...rolloutOptions(flags),
      compromised: flags.compromised === true,
      clientsReady: flags['clients-ready'] === true,
      lostKey: flags['lost-key'] === true,
      selfSigned: flags['self-signed'] === true,
      newKeyFile: flags['new-key-file'] || undefined,
      keyType: flags['key-type'],
      lifetimeMs: parseCaLifetime(flags.lifetime),
    }
    const operation = finish ? finishRotation : abort ? abortRotation : rotateCa
    return rotationReport(await withContext(flags, (context) => operation(context, options)), flags['dry-run'] === true)
  }
}
