import { Flags } from '@oclif/core'
import { stdoutColour } from '../src/core/cli/colour.js'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import { warningLine } from '../src/core/cli/error.js'
import {
  makeManifests,
  missingSettings,
  OVERLAYS,
  SERVICES,
  toStream,
  writeManifests,
} from '../src/features/manifests/index.js'
import { plural, printable, shellQuote } from '../src/lib/text.js'

export default class Manifests extends CertletCommand {
  static override summary = 'Print or write the Kubernetes objects that run the signer or the enrollment service.'
  static override description =
    'The default overlay runs in the cluster that it serves. The isolated one runs in one namespace of another ' +
    'cluster, and has only namespaced objects. Make the namespace first: kubectl create namespace certlet-system. ' +
    'This command needs no cluster folder, and connects to no cluster.'
  static override examples = [
    '<%= config.bin %> manifests --image registry.example.com/certlet:0.1.0 --allow-cidr 10.0.0.0/16 | kubectl apply -f -',
    '<%= config.bin %> manifests --overlay isolated --namespace tenant-a --allow-cidr 10.0.0.0/16 --output deploy',
    '<%= config.bin %> manifests --overlay isolated --tenant-rbac',
    '<%= config.bin %> manifests --service enrollment --san enroll.example.com',
  ]
  static override flags = {
    overlay: Flags.option({ options: OVERLAYS })({ summary: 'Where the service runs.', default: 'default' }),
    service: Flags.option({ options: SERVICES })({ summary: 'Which service.', default: 'signer' }),
    namespace: Flags.string({
      char: 'n',
      summary: 'An existing namespace. Without it, the default overlay uses certlet-system, and the isolated one none.',
      helpValue: 'NAME',
    }),
    image: Flags.string({ summary: 'The image that was built from the Containerfile.', helpValue: 'IMAGE' }),
    'allow-cidr': Flags.string({
      summary: 'Accept the addresses that nodes report within this range. Repeat it for several.',
      helpValue: 'CIDR',
      multiple: true,
    }),
    'allow-dns-suffix': Flags.string({
      summary: 'Signer: accept the names that nodes report under this domain. Repeat it for several.',
      helpValue: 'DOMAIN',
      multiple: true,
    }),
    'approve-only': Flags.boolean({
      summary: 'Signer: only approve requests, and let kube-controller-manager sign.',
      helpGroup: 'ADVANCED',
    }),
    san: Flags.string({
      summary: "Another name or address for the service's certificate. Repeat it, or use commas.",
      helpValue: 'NAME',
      multiple: true,
    }),
    'tenant-rbac': Flags.boolean({
      summary: "Print only the RBAC that an isolated signer needs in the tenant's cluster.",
      helpGroup: 'ADVANCED',
    }),
    output: Flags.string({
      char: 'o',
      summary: 'Write a kustomization to this folder instead of printing.',
      helpValue: 'FOLDER',
    }),
    force: Flags.boolean({
      summary: 'With --output, replace files that differ.',
      dependsOn: ['output'],
      helpGroup: 'ADVANCED',
    }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(Manifests)
    const { overlay, service } = flags
    const output = flags.output === '-' ? undefined : flags.output
    const { files, objects } = makeManifests(flags)
    const written = output === undefined ? [] : writeManifests(output, files, flags.force)
    const notices = missingSettings(flags)
    const json = { overlay, service, output: output ?? null, written, objects, notices }
    if (!flags.json) for (const notice of notices) process.stderr.write(`${warningLine(notice)}\n`)
    if (output === undefined) return { json, text: toStream(objects).trimEnd() }
    const did = written.length > 0 ? `Wrote ${plural(written.length, 'file')}` : 'No file needed a change'
    const next = `kubectl apply -k ${printable(shellQuote(output))}`
    return { json, text: `${stdoutColour.green('✔')} ${did}. Install with: ${next}` }
  }
}
