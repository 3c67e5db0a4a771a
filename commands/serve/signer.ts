import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { serve } from '../../src/core/service/serve.js'
import { openReplica, signerFlags, signerOptions } from '../../src/features/signer/index.js'

export default class ServeSigner extends CertletCommand {
  static override summary = "Check and sign kubelets' serving CSRs, so that kubelets renew without a restart."
  static override description =
    'Any number of replicas may run; the one that holds the Lease does the work. It runs until SIGTERM or Ctrl-C, and logs JSON ' +
    'lines to stdout, or with --json to stderr.'
  static override examples = [
    '<%= config.bin %> serve signer --allow-cidr 192.0.2.0/24',
    '<%= config.bin %> serve signer --in-cluster --ca-secret certlet-ca --allow-cidr 192.0.2.0/24 --listen 0.0.0.0:8443',
    '<%= config.bin %> serve signer --approve-only --allow-cidr 192.0.2.0/24 --allow-dns-suffix nodes.example.com',
  ]
  static override flags = signerFlags

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ServeSigner)
    const options = await signerOptions(flags)
    return serve(flags, {
      name: 'signer',
      defaultNames: ['127.0.0.1', 'localhost'],
      open: (parts) => openReplica(options, parts),
    })
  }
}
