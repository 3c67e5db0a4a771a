import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../../src/core/cli/command.js'
import { dryRunFlag, textFlag } from '../../../src/core/cli/flags.js'
import { rolloutOptions } from '../../../src/core/cli/run-flags.js'
import {
  caFlag,
  caRolloutFlags,
  extendCas,
  extendReport,
  parseCaNames,
  parseClusterCaLifetime,
} from '../../../src/features/cluster-ca/index.js'
import { clusterFlags, withCluster } from '../../../src/features/cluster-certs/index.js'

export default class ClusterCaExtend extends CertletCommand {
  static override summary = "Give kubeadm's CAs a new end date, or bring back a cluster whose CA has expired."
  static override description =
    'Each CA keeps its key and subject, so every certificate and login stays valid. Every copy on the nodes and in the ' +
    "API is updated. Kubelets, schedulers and controller managers restart; for etcd's CA, etcd and the API servers too, " +
    'one at a time. Pods that must restart before the earlier end date are listed, and it still exits 0. ' +
    'A worker that is off makes it exit 1. To continue, run it again.'
  static override examples = [
    '<%= config.bin %> cluster ca extend --control-plane ops@cp-1',
    '<%= config.bin %> cluster ca extend --ca kubernetes --lifetime 20y',
  ]
  static override flags = {
    ca: caFlag,
    lifetime: textFlag('How long the CAs last from now. By default, 10y. A CA is never shortened.', 'TIME'),
    force: Flags.boolean({ summary: 'Restart a kubelet even if its upgrade is half done.', helpGroup: 'ADVANCED' }),
    ...clusterFlags,
    ...caRolloutFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(ClusterCaExtend)
    const options = {
      ...rolloutOptions(flags),
      names: parseCaNames(flags.ca),
      lifetimeMs: parseClusterCaLifetime(flags.lifetime),
      force: flags.force === true,
    }
    return extendReport(await withCluster(flags, (context) => extendCas(context, options)), flags['dry-run'] === true)
  }
}
