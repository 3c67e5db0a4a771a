import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { serve } from '../../src/core/service/serve.js'
import { openRenewer, renewerFlags, renewerOptions } from '../../src/features/renewer/index.js'

export default class ServeRenewer extends CertletCommand {
  static override summary = "Renew kubeadm's certificates when they are due, and complete control planes that join."
  static override description =
    '"certlet setup" installs it. It reaches nodes by privileged pods, and needs no cluster folder and no CA key. It never ' +
    "restarts a cluster's only API server or only etcd member. Any number of replicas may run; the one that holds the Lease " +
    'does the work. It runs until SIGTERM or Ctrl-C, and logs JSON lines to stdout, or with --json to stderr.'
  static override examples = [
    '<%= config.bin %> serve renewer --in-cluster --listen 0.0.0.0:8443',
    '<%= config.bin %> serve renewer --kubeconfig admin.conf',
  ]
  static override flags = renewerFlags

  protected override readonly findsHomeFolder = false

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ServeRenewer)
    const options = await renewerOptions(flags)
    return serve(flags, {
      name: 'renewer',
      defaultNames: ['127.0.0.1', 'localhost'],
      open: (parts) => openRenewer(options, parts),
    })
  }
}
