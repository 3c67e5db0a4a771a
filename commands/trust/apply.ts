import { Flags } from '@oclif/core'
import { CertletCommand, type Report } from '../../src/core/cli/command.js'
import { dryRunFlag } from '../../src/core/cli/flags.js'
import { kubeFlags } from '../../src/core/cli/kube-flags.js'
import { kubeletProxyFlag } from '../../src/core/cli/proxy-flags.js'
import { folderConnectionFlags, settleFlag, settleOf } from '../../src/core/cli/run-flags.js'
import { withContext } from '../../src/core/cli/with-context.js'
import type { Context } from '../../src/core/context/context.js'
import { readBundle } from '../../src/core/folder/ca-store.js'
import { ClusterFolder } from '../../src/core/folder/folder.js'
import { isManagedByCertlet } from '../../src/core/folder/managers.js'
import { readTrustRecord } from '../../src/core/folder/trust-record.js'
import { clientBundle } from '../../src/core/node/ca-files.js'
import {
  apiServerTimeoutFlag,
  connectAndApplyTrust,
  newNodesAskSigner,
  parseApiServerTimeout,
  trustJson,
  trustSnippets,
  trustText,
} from '../../src/features/trust/index.js'
import { day } from '../../src/lib/text.js'
import { toPem } from '../../src/lib/x509/certificate.js'

/** Empty after `setup`, where the signer serves every node. */
async function nextSteps({ cluster: { api }, folder }: Context): Promise<string[]> {
  const isAutomatic = api && (await newNodesAskSigner(api.client).catch(() => false))
  return [
    ...(folder.nodes.some(isManagedByCertlet) ? ['Renew in time: certlet certs rotate --if-needed'] : []),
    ...(isAutomatic ? [] : ['Every future node needs a certificate before it joins: certlet node bootstrap NAME']),
  ]
}

export default class TrustApply extends CertletCommand {
  static override summary = 'Make the API servers and metrics-server verify kubelets.'
  static override description =
    'Refuses while any Node would fail verification. API servers restart one at a time, each away for about 45 ' +
    'seconds, and one that does not come back or cannot reach a kubelet is put back. Run again, it restarts nothing.'
  static override examples = [
    '<%= config.bin %> trust apply --dry-run',
    '<%= config.bin %> trust apply',
    '<%= config.bin %> trust apply --print',
    '<%= config.bin %> trust apply --with-cluster-ca',
  ]
  static override flags = {
    print: Flags.boolean({
      summary: 'Change nothing; print settings for Helm, kustomize, kubeadm, Kubespray and Prometheus.',
      exclusive: ['dry-run', 'force', 'with-cluster-ca', 'replace-ca'],
    }),
    force: Flags.boolean({ summary: 'Go on past Nodes that would fail, and control planes that cannot be changed.' }),
    'with-cluster-ca': Flags.boolean({
      summary: "Trust the cluster's CA too, for a signer that only approves. Remembered.",
      allowNo: true,
    }),
    'replace-ca': Flags.boolean({
      summary: 'Accept nodes that hold another kubelet CA, ahead of "certs rotate --replace-ca".',
    }),
    'api-server-timeout': apiServerTimeoutFlag,
    settle: settleFlag,
    ...folderConnectionFlags,
    'kubelet-proxy': kubeletProxyFlag,
    ...kubeFlags,
    'dry-run': dryRunFlag,
  }

  protected async report(): Promise<Report> {
    const { flags } = await this.parse(TrustApply)
    if (flags.print) return snippets(flags.dir)
    const options = {
      force: flags.force === true,
      replaceCa: flags['replace-ca'] === true,
      withClusterCa: flags['with-cluster-ca'],
      settleMs: settleOf(flags.settle),
      apiServerTimeoutMs: parseApiServerTimeout(flags['api-server-timeout']),
    }
    const apply = async (context: Context) => ({
      report: await connectAndApplyTrust(context, options),
      advice: await nextSteps(context),
    })
    const { report, advice } = await withContext(flags, apply, { askCluster: false })
    const dryRun = flags['dry-run'] === true
    const { firstExpiry: first } = report
    const closing = [
      ...(first ? [`The first certificate expires on ${day(first.notAfter)} (${first.node}).`] : []),
      ...advice,
    ]
    return {
      json: { ...trustJson(report, dryRun), firstExpiry: first ?? null },
      text: trustText(report, dryRun, closing),
    }
  }
}

function snippets(path: string): Report {
  const { dir, settings } = ClusterFolder.open(path)
  const { flagPath = `${settings.apiServerPkiDir}/kubelet-ca.crt`, clusterCas = [] } = readTrustRecord(dir) ?? {}
  return trustSnippets(toPem(clientBundle({ bundle: readBundle(dir), clusterCas })), flagPath)
}
