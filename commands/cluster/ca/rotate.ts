import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../../src/core/cli/command.js'
import { dryRunFlag, textFlag } from '../../../src/core/cli/flags.js'
import { rolloutOptions } from '../../../src/core/cli/run-flags.js'
import {
  caFlag,
  caRolloutFlags,
  clusterRotationReport,
  parseCaNames,
  parseClusterCaLifetime,
  rotateClusterCas,
} from '../../../src/features/cluster-ca/index.js'
import { clusterFlags, withCluster } from '../../../src/features/cluster-certs/index.js'

export default class ClusterCaRotate extends CertletCommand {
  static override summary = "Replace kubeadm's CAs, with no restart of pods."
  static override description =
    'First every node trusts the old CAs and the new ones. Then each certificate and login is issued anew, and the API ' +
    'server sends a cross-certificate for clients that know only the old CA. --finish ends the logins of the old CA. ' +
    'An interrupted rotation continues when you run this again, from any machine, and "cluster status" gives its stage. ' +
    'It exits 1 if any node was missed, even with --force, which never skips a control plane.'
  static override examples = [
    '<%= config.bin %> cluster ca rotate --control-plane ops@cp-1',
    '<%= config.bin %> cluster ca rotate --ca kubernetes',
    '<%= config.bin %> cluster ca rotate --finish',
    '<%= config.bin %> cluster ca rotate --abort',
    '<%= config.bin %> cluster ca rotate --compromised --control-plane ops@cp-1 --control-plane ops@cp-2',
  ]
  static override flags = {
    ca: caFlag,
    finish: Flags.boolean({
      summary: 'Stop trusting the old CAs and delete their keys, if nothing needs them.',
      exclusive: ['abort', 'compromised', 'lifetime'],
    }),
    abort: Flags.boolean({
      summary: 'Go back to the old CAs, before --finish.',
      exclusive: ['compromised', 'lifetime'],
    }),
    compromised: Flags.boolean({ summary: "After a theft: end the old CAs' logins first, at the cost of an outage." }),
    lifetime: textFlag('How long the new CAs last. By default, 10y.', 'TIME'),
    force: Flags.boolean({
      summary: 'Go on although a worker or a kubeconfig would stop working, or nodes are reached by pod.',
    }),
    ...clusterFlags,
    ...caRolloutFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ClusterCaRotate)
    const options = {
      ...rolloutOptions(flags),
      names: parseCaNames(flags.ca),
      lifetimeMs: parseClusterCaLifetime(flags.lifetime),
      compromised: flags.compromised === true,
      force: flags.force === true,
    }
    const ending = flags.abort ? 'aborted' : 'finished'
    const wanted = flags.abort || flags.finish ? ending : undefined
    return withCluster(flags, async (context) =>
      clusterRotationReport(await rotateClusterCas(context, options, wanted)),
    )
  }
}
