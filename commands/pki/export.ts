import { writeFileSync } from 'node:fs'
import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { successText } from '../../src/core/cli/messages.js'
import { writeFailure } from '../../src/core/folder/storage/durable.js'
import { caJson, EXPORT_FORMATS, exportBundle, formatOfFile } from '../../src/features/ca/index.js'
import { InputError } from '../../src/lib/errors.js'
import { plural } from '../../src/lib/text.js'

const configMapFlag = (summary: string) => Flags.string({ summary, helpValue: 'NAME', helpGroup: 'CONFIGMAP' })

export default class PkiExport extends CertletCommand {
  static override summary = 'Write the CA bundle for clients: PEM, a Java trust store, or a ConfigMap.'
  static override description =
    'It holds every CA that the cluster trusts now, and never a key. The pkcs12 trust store has no password.'
  static override examples = [
    '<%= config.bin %> pki export > kubelet-ca.crt',
    '<%= config.bin %> pki export --output kubelet-ca.p12',
    '<%= config.bin %> pki export --format configmap --namespace monitoring | kubectl apply -f -',
  ]
  static override flags = {
    format: Flags.option({ options: EXPORT_FORMATS })({
      summary: "What to write. Default: by the file's extension, or else pem.",
    }),
    output: Flags.string({ char: 'o', summary: 'Write to this file, not to stdout.', helpValue: 'FILE' }),
    force: Flags.boolean({ summary: 'Replace a file that holds something else.' }),
    name: configMapFlag("The ConfigMap's name. Default: kubelet-ca."),
    namespace: { ...configMapFlag('Its namespace. Default: kube-system.'), char: 'n' as const },
    key: configMapFlag('Its key. Default: kubelet-ca.crt.'),
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(PkiExport)
    const output = flags.output === '-' ? undefined : flags.output
    const format = flags.format ?? formatOfFile(output)
    const toStdout = output === undefined && !flags.json
    if (toStdout && format === 'pkcs12' && process.stdout.isTTY) {
      const hint = 'Give --output FILE, or redirect the output.'
      throw new InputError('binary-output', 'a PKCS#12 file is binary, and stdout is a terminal', hint)
    }
    const { bundle, bytes } = exportBundle({ ...flags, format, output })
    if (toStdout) writeStdout(bytes)
    const content = bytes.toString(format === 'pkcs12' ? 'base64' : 'utf8')
    const wrote = `Wrote ${plural(bundle.length, 'CA certificate')} to ${output}`
    return {
      json: { format, file: output ?? null, cas: bundle.map(caJson), content },
      text: toStdout ? '' : successText(wrote),
    }
  }
}

/** A bundle that was cut short, as by a full disk, must not look like a success. */
function writeStdout(bytes: Buffer): void {
  try {
    writeFileSync(process.stdout.fd, bytes)
  } catch (error) {
    throw writeFailure('stdout', error)
  }
}
