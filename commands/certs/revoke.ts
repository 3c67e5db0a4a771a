import { Args } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { explainRevocation } from '../../src/features/kubelet-certs/index.js'

export default class CertsRevoke extends CertletCommand {
  static override summary = 'Explain what can and cannot be revoked. It changes nothing.'
  static override description =
    'Kubernetes checks no revocation list, so no single certificate can be revoked. This prints what to do instead, ' +
    'for each kind of key. It exits 1, so that no script takes it for a revocation.'
  static override examples = ['<%= config.bin %> certs revoke', '<%= config.bin %> certs revoke worker-3']
  static override args = {
    name: Args.string({ ignoreStdin: true, description: "A node's name, to put into the commands." }),
  }

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { args } = await this.parse(CertsRevoke)
    return explainRevocation(args.name)
  }
}
