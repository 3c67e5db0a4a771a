import { Args, Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { caKeyFileFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { loginFlags } from '../../src/core/cli/login-flags.js'
import { terminalPrompter } from '../../src/core/cli/prompt.js'
import { proxyChoice } from '../../src/core/cli/proxy-flags.js'
import { connectionFlags, infraOf, podsOf, timeoutOf } from '../../src/core/cli/run-flags.js'
import {
  importCa,
  importCaReport,
  keyOnControlPlanesFlag,
  readCaFiles,
  readCaFromNode,
} from '../../src/features/ca/index.js'
import { givenFields, inNodeGroup, nodeFlags } from '../../src/features/nodes/index.js'
import { InputError } from '../../src/lib/errors.js'
import { parseName } from '../../src/lib/x509/names.js'

export default class PkiImport extends CertletCommand {
  static override summary = 'Import the kubelet CA from files, or recover it from a control plane.'
  static override description =
    'Reads PEM, DER, PKCS#7 and PKCS#12: the certificate, its key and its chain, in any order and in one file or ' +
    'several. It never replaces a different CA, but may supply the key or a renewed certificate of the same CA. ' +
    "A file's passphrase comes from CERTLET_IMPORT_PASSPHRASE, CERTLET_PASSPHRASE or a prompt."
  static override examples = [
    '<%= config.bin %> pki import ca.crt ca.key',
    '<%= config.bin %> pki import company-kubelet-ca.pfx --encrypt',
    { description: 'After pki init --csr:', command: '<%= config.bin %> pki import signed.crt chain.pem' },
    { description: 'After losing the folder:', command: '<%= config.bin %> pki import --from-node cp-1 --user ops' },
  ]
  static override strict = false
  static override args = {
    file: Args.string({ ignoreStdin: true, description: 'One or more files; - is standard input.' }),
  }
  static override flags = {
    'key-on-control-planes': keyOnControlPlanesFlag,
    encrypt: Flags.boolean({
      summary: 'Put a new passphrase on the stored key. An encrypted key keeps its own, unless you pass --no-encrypt.',
      allowNo: true,
    }),
    'ca-key-file': caKeyFileFlag,
    'from-node': Flags.string({
      summary: 'Read the CA from this control plane: a recorded node, or a host.',
      helpValue: 'NAME',
    }),
    ...inNodeGroup({ target: nodeFlags.target, ...loginFlags, 'pki-dir': nodeFlags['pki-dir'] }),
    ...connectionFlags,
    ...kubeFlags,
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { argv, flags } = await this.parse(PkiImport)
    const { dir, 'from-node': from } = flags
    const login = givenFields(flags, dir)
    if (from === undefined ? argv.length === 0 || Object.keys(login).length > 0 : argv.length > 0) {
      const cause = 'pki import takes either files, or --from-node with its login'
      throw new InputError('usage', cause, 'See certlet pki import --help.')
    }
    const prompter = terminalPrompter()
    const kube = { kubeconfig: flags.kubeconfig, context: flags.context }
    const timeoutMs = timeoutOf(flags.timeout)
    const source = await (from === undefined
      ? readCaFiles(argv.map(String), prompter)
      : readCaFromNode(dir, parseName(from, '--from-node'), login, {
          timeoutMs,
          kube: { ...kube, timeoutMs },
          pods: podsOf(flags),
          infra: infraOf(flags),
          acceptNewHostKey: flags['accept-new-host-key'] === true,
          sshProxy: proxyChoice(flags, 'ssh-proxy'),
          readOnly: false,
          prompter,
        }))
    const imported = await importCa(source, {
      dir,
      keyFile: flags['ca-key-file'],
      encrypt: flags.encrypt,
      keyOnControlPlanes: flags['key-on-control-planes'],
      kube,
      prompter,
    })
    return importCaReport(dir, imported, from !== undefined)
  }
}
