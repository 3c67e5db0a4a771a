import { Flags } from '@oclif/core'
import { caCertificatePath } from '../../src/cluster/ca-store.js'
import { HOUR, YEAR } from '../../src/duration.js'
import { initPki } from '../../src/operations/init.js'
import { initWithVault } from '../../src/operations/init-vault.js'
import { summarizeCa } from '../../src/operations/show.js'
import { day, printable, shellQuote } from '../../src/text.js'
import { stdoutColour } from '../../src/ui/colour.js'
import { CertletCommand, type Report } from '../../src/ui/command.js'
import { caKeyFileFlag, parseDurationFlag } from '../../src/ui/flags.js'
import { KEY_TYPES } from '../../src/x509/keys.js'

export default class PkiInit extends CertletCommand {
  static override summary = 'Make the cluster folder and its kubelet CA.'
  static override description =
    'A CA that is already in pki/kubelet-ca.crt, such as the one that skuba leaves, is kept: running this again is safe.'
  static override examples = [
    '<%= config.bin %> pki init',
    '<%= config.bin %> pki init --dir production --key-type rsa3072 --lifetime 5y',
    {
      description: 'Make the CA from a key that stays out of the folder:',
      command: '<%= config.bin %> pki init --ca-key-file /run/secrets/kubelet-ca.key',
    },
  ]
  static override flags = {
    'key-type': Flags.option({ options: KEY_TYPES })({ summary: "The new CA's key; p256 unless given." }),
    lifetime: Flags.string({ summary: 'How long the new CA is valid; 10y unless given.', helpValue: 'DURATION' }),
    vault: Flags.string({
      summary: "Have this role of Vault's PKI engine sign, at VAULT_ADDR; no key is stored.",
      helpValue: 'MOUNT/ROLE',
      exclusive: ['key-type', 'lifetime', 'ca-key-file'],
    }),
    'ca-key-file': caKeyFileFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiInit)
    const { dir, lifetime } = flags
    const { certificate, created, hasKey, notices, nodes } =
      flags.vault !== undefined
        ? await initWithVault(dir, flags.vault)
        : await initPki({
            dir,
            keyType: flags['key-type'],
            keyFile: flags['ca-key-file'],
            lifetimeMs:
              lifetime === undefined
                ? undefined
                : parseDurationFlag('lifetime', lifetime, { min: HOUR, max: 100 * YEAR }),
          })
    const ca = summarizeCa(certificate)
    const file = caCertificatePath(dir)
    const step = nodes === 0 ? 'node bootstrap NAME --target ADDRESS' : `certs ${created ? 'rotate' : 'status'}`
    const next = `certlet ${step}${dir === '.' ? '' : ` --dir ${/^[\w./-]+$/.test(dir) ? dir : shellQuote(dir)}`}`
    const facts = `${ca.subject}, ${ca.key}, valid until ${day(certificate.notAfter)}`
    const lines = [
      `${stdoutColour.green('✔')} ${created ? 'Made' : 'Kept'} the kubelet CA in ${printable(file)}: ${facts}`,
      ...notices.map((notice) => `${stdoutColour.yellow('!')} ${notice}`),
      `Next: ${stdoutColour.bold(printable(next))}`,
    ]
    return { json: { created, ca, file, hasKey, notices, next }, text: lines.join('\n') }
  }
}
