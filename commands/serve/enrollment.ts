import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { serve } from '../../src/core/service/serve.js'
import { enrollmentFlags, openEnrollmentService } from '../../src/features/enrollment/index.js'

export default class ServeEnrollment extends CertletCommand {
  static override summary = 'Run the HTTPS service from which nodes fetch and renew their own certificates.'
  static override description =
    'One replica runs on a cluster folder, until SIGTERM or Ctrl-C. It logs JSON lines to stdout, or with --json to stderr.'
  static override examples = [
    '<%= config.bin %> serve enrollment --listen 192.0.2.10:8443',
    '<%= config.bin %> serve enrollment --listen 0.0.0.0:8443 --san enroll.example.com --attestor token --attestor host-key',
    '<%= config.bin %> serve enrollment --listen 192.0.2.10:8443 --client-cert --kubeconfig admin.conf',
  ]
  static override flags = enrollmentFlags

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ServeEnrollment)
    return serve(flags, { name: 'enrollment', open: (parts) => openEnrollmentService(flags, parts) })
  }
}
