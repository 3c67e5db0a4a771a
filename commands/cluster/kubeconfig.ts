import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { parseDurationFlag, repeatableFlag, textFlag } from '../../src/core/cli/flags.js'
import {
  clusterFlags,
  kubeconfigReport,
  makeKubeconfig,
  makeStdoutPrivate,
  parseIdentity,
  updateReport,
  withCluster,
} from '../../src/features/cluster-certs/index.js'
import { MINUTE, YEAR } from '../../src/lib/duration.js'

export default class ClusterKubeconfig extends CertletCommand {
  static override summary = 'Print a new kubeconfig for the admin, or for another user.'
  static override description =
    'Makes the key on this machine, has a control plane sign its certificate, and logs in with it before printing it. ' +
    'By default it has the subject and lifetime of admin.conf, but never the group system:masters. ' +
    'Kubernetes cannot revoke a certificate, so keep the lifetime short. It never outlasts the CA. ' +
    'If stdout is a file, its mode becomes 0600.'
  static override examples = [
    '<%= config.bin %> cluster kubeconfig --control-plane ops@cp-1 > admin.kubeconfig',
    '<%= config.bin %> cluster kubeconfig --control-plane ops@cp-1 --update ~/.kube/config',
    '<%= config.bin %> cluster kubeconfig --as alice --as-group developers --lifetime 12h > alice.kubeconfig',
  ]
  static override flags = {
    as: textFlag('The user, in place of the admin. It has only the rights that RBAC gives it.', 'NAME'),
    'as-group': repeatableFlag('A group of that user; repeat it for several. By default, none.', 'GROUP'),
    lifetime: textFlag("How long it is valid. By default as long as admin.conf's lifetime, or 30d with --as.", 'TIME'),
    update: textFlag("Replace that user's login in this kubeconfig, and an outdated CA. The rest stays.", 'FILE'),
    ...clusterFlags,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ClusterKubeconfig)
    const limits = { min: MINUTE, max: 100 * YEAR }
    const options = {
      update: flags.update,
      identity: parseIdentity(flags.as, flags['as-group']),
      lifetimeMs: flags.lifetime === undefined ? undefined : parseDurationFlag('lifetime', flags.lifetime, limits),
    }
    const made = await withCluster(flags, (context) => makeKubeconfig(context, options))
    if (flags.update !== undefined) return updateReport(made, flags.update)
    makeStdoutPrivate()
    return kubeconfigReport(made)
  }
}
