import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag } from '../../src/core/cli/flags.js'
import { terminalPrompter } from '../../src/core/cli/prompt.js'
import {
  caLifetimeFlag,
  initPki,
  initReport,
  initWithVault,
  keyOnControlPlanesFlag,
  parseCaLifetime,
} from '../../src/features/ca/index.js'
import { KEY_TYPES } from '../../src/lib/x509/keys.js'

export default class PkiInit extends CertletCommand {
  static override summary = 'Make the cluster folder and its kubelet CA.'
  static override description =
    'A CA that is already in pki/kubelet-ca.crt, such as the one that skuba leaves, is kept: running this again is safe.'
  static override examples = [
    '<%= config.bin %> pki init',
    '<%= config.bin %> pki init --dir production --key-type rsa3072 --lifetime 5y',
    {
      description: 'Have a company CA sign it, and encrypt its key:',
      command: '<%= config.bin %> pki init --csr --encrypt',
    },
    {
      description: 'Make the CA from a key that stays out of the folder:',
      command: '<%= config.bin %> pki init --ca-key-file /run/secrets/kubelet-ca.key',
    },
  ]
  static override flags = {
    'key-type': Flags.option({ options: KEY_TYPES })({ summary: "The new CA's key type. Default: p256." }),
    lifetime: caLifetimeFlag,
    vault: Flags.string({
      summary: "Sign with this role of Vault's PKI engine, at VAULT_ADDR. No key is stored.",
      helpValue: 'MOUNT/ROLE',
      exclusive: ['key-type', 'lifetime', 'ca-key-file', 'csr', 'encrypt', 'key-on-control-planes'],
    }),
    'ca-key-file': caKeyFileFlag,
    csr: Flags.boolean({
      summary: 'Make a key and a request for another CA to sign; then run pki import.',
      exclusive: ['lifetime'],
    }),
    encrypt: Flags.boolean({ summary: 'Put a passphrase on the stored key, from CERTLET_PASSPHRASE or a prompt.' }),
    'key-on-control-planes': keyOnControlPlanesFlag,
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiInit)
    const { dir, csr, encrypt, vault } = flags
    const options = {
      dir,
      csr,
      encrypt,
      keyType: flags['key-type'],
      keyFile: flags['ca-key-file'],
      keyOnControlPlanes: flags['key-on-control-planes'],
      lifetimeMs: parseCaLifetime(flags.lifetime),
      prompter: terminalPrompter(),
    }
    const result = await (vault === undefined ? initPki(options) : initWithVault(dir, vault))
    return initReport(dir, result, vault !== undefined)
  }
}
