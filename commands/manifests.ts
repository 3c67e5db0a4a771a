import { Flags } from '@oclif/core'
import { stdoutColour } from '../src/core/cli/colour.js'
import { CertletCommand, type Report } from '../src/core/cli/command.js'
import {
  makeManifests,
  manifestSettings,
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
    'It needs no cluster folder, and asks no cluster.'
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
      summary: 'One that exists. Otherwise the default overlay uses certlet-system, and the isolated one names none.',
      helpValue: 'NAME',
    }),
    image: Flags.string({ summary: 'The image that was built from the Containerfile.', helpValue: 'IMAGE' }),
    'allow-cidr': Flags.string({
      summary: "Believe a node's word on its addresses in this range. Repeat it for several.",
      helpValue: 'CIDR',
      multiple: true,
    }),
    'allow-dns-suffix': Flags.string({
      summary: "Signer: believe a node's word on its names under this domain. Repeat it for several.",
      helpValue: 'DOMAIN',
      multiple: true,
    }),
    'approve-only': Flags.boolean({ summary: 'Signer: leave signing to kube-controller-manager.' }),
    san: Flags.string({
      summary: "Another name or address for the service's certificate. Repeat it, or use commas.",
      helpValue: 'NAME',
      multiple: true,
    }),
    'tenant-rbac': Flags.boolean({
      summary: "Instead: the rights that an isolated signer's kubeconfig needs, to apply in the tenant's cluster.",
    }),
    output: Flags.string({ char: 'o', summary: 'Write a kustomization here, and print none.', helpValue: 'FOLDER' }),
    force: Flags.boolean({ summary: 'Replace files there that hold something else.', dependsOn: ['output'] }),
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(Manifests)
    const { overlay, service } = flags
    const output = flags.output === '-' ? undefined : flags.output
    const { files, objects } = makeManifests(manifestSettings(flags))
    const written = output === undefined ? [] : writeManifests(output, files, flags.force)
    const notices = missingSettings(flags)
    const json = { overlay, service, output: output ?? null, written, objects, notices }
    if (!flags.json) for (const notice of notices) process.stderr.write(`! ${notice}\n`)
    if (output === undefined) return { json, text: toStream(objects).trimEnd() }
    const did = written.length > 0 ? `Wrote ${plural(written.length, 'file')}` : 'No file needed a change'
    const next = `kubectl apply -k ${printable(shellQuote(output))}`
    return { json, text: `${stdoutColour.green('✔')} ${did}. Install with: ${next}` }
  }
}
