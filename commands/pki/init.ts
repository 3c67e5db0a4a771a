import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag, parseDurationFlag } from '../../src/core/cli/flags.js'
import { terminalPrompter } from '../../src/core/cli/prompt.js'
import { caCertificatePath, caRequestPath } from '../../src/core/folder/ca-store.js'
import {
  caFacts,
  caText,
  commandIn,
  initPki,
  initWithVault,
  keepingFlags,
  summarizeCa,
} from '../../src/features/ca/index.js'
import { HOUR, YEAR } from '../../src/lib/duration.js'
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
    'key-type': Flags.option({ options: KEY_TYPES })({ summary: "The new CA's key; p256 unless given." }),
    lifetime: Flags.string({ summary: 'How long the new CA is valid; 10y unless given.', helpValue: 'DURATION' }),
    vault: Flags.string({
      summary: "Have this role of Vault's PKI engine sign, at VAULT_ADDR; no key is stored.",
      helpValue: 'MOUNT/ROLE',
      exclusive: ['key-type', 'lifetime', 'ca-key-file', 'csr', 'encrypt', 'key-on-control-planes'],
    }),
    'ca-key-file': caKeyFileFlag,
    csr: Flags.boolean({
      summary: 'Make a key and a request for another CA to sign; pki import takes the answer.',
      exclusive: ['lifetime'],
    }),
    ...keepingFlags,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiInit)
    const { dir, lifetime, csr, encrypt } = flags
    const options = {
      dir,
      csr,
      encrypt,
      keyType: flags['key-type'],
      keyFile: flags['ca-key-file'],
      keyOnControlPlanes: flags['key-on-control-planes'],
      lifetimeMs:
        lifetime === undefined ? undefined : parseDurationFlag('lifetime', lifetime, { min: HOUR, max: 100 * YEAR }),
      prompter: terminalPrompter((ask) => ask()),
    }
    const { certificate, nodes, ...result } =
      flags.vault === undefined ? await initPki(options) : await initWithVault(dir, flags.vault)
    const { created, notices } = result
    const verb = !created ? 'Kept' : flags.vault === undefined ? 'Made' : 'Recorded'
    const file = caCertificatePath(dir)
    if (!certificate) {
      const request = caRequestPath(dir)
      const next = commandIn(dir, 'pki import CERTIFICATE CHAIN')
      const done = `${verb} the request in ${request}. Have it signed as a subordinate CA.`
      return { json: { ...result, ca: null, file, request, next }, text: caText(done, notices, next) }
    }
    const step = nodes === 0 ? 'node bootstrap NAME --target ADDRESS' : `certs ${created ? 'rotate' : 'status'}`
    const next = commandIn(dir, step)
    return {
      json: { ...result, ca: summarizeCa(certificate), file, request: null, next },
      text: caText(`${verb} the kubelet CA in ${file}: ${caFacts(certificate)}`, notices, next),
    }
  }
}
