import type { Context } from '../../core/context/context.js'
import { readChain } from '../../core/folder/ca-store.js'
import { hasLogin } from '../../core/folder/managers.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { handshakeIfListening } from '../../core/node/probe.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { mapNodes } from '../../core/rollout/each-node.js'
import { namesOf } from '../../lib/collections.js'
import { asCertletError, CertletError, messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { listed, printable, quoted } from '../../lib/text.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { filesBeforeTrust } from './api-server/desired-files.js'
import type { ControlPlaneNode, FilePlanner } from './api-server/survey.js'
import { ApiServerUpdater, describeOutage } from './api-server/update.js'
import type { TrustOptions, TrustReport } from './apply.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { withoutCertlet } from './metrics-server/change.js'
import { findMetricsServer, readMetricsServer } from './metrics-server/find.js'
import { applySteps, planObjectRemoval } from './objects/plan.js'
import { accepts, acceptsIssuers } from './verifiers/control-planes.js'
import { metricsVerifier } from './verifiers/in-cluster.js'

interface RemovalReport extends TrustReport {
  /** What could not be put back. The rest was. */
  errors: CertletError[]
  /** Set if the only API server restarts. */
  outage: string | undefined
}

interface RemovalOptions extends TrustOptions {
  /** The caller tells of an outage itself. */
  showsOutage?: boolean
}

/** Puts back what `applyTrust` changed, as far as it can be reached. It needs neither the CA key nor the folder's record. */
export async function removeTrust(context: Context, options: RemovalOptions = {}): Promise<RemovalReport> {
  const { folder, cluster, cas, dryRun } = context
  const recorded = readTrustRecord(folder.dir)
  const errors: CertletError[] = []
  const noteError = (error: unknown): void => void errors.push(asCertletError(error))
  const updater = new ApiServerUpdater(context, { ...options, keepIfStillDown: true })
  const planFiles: FilePlanner = (node, server) => filesBeforeTrust(node, server, cas)
  const { controlPlanes, failures } = await updater.survey(planFiles, noteError)
  if (!options.force) await refuseUnsafeRemoval(context, controlPlanes)
  errors.push(...failures)

  const outage = describeOutage(controlPlanes)
  const report: RemovalReport = { apiServers: [], steps: [], notices: [...updater.notices], errors, outage }
  const revertObjects = async (): Promise<void> => {
    if (!cluster.api) {
      const cause = "without the API, kubeadm's ClusterConfiguration and metrics-server were not put back"
      throw new CertletError('api-not-asked', cause, 'Run this again with --kubeconfig once the API answers.')
    }
    const { steps, notices } = await planObjectRemoval(cluster.api.client, updater.timeoutMs)
    report.notices.push(...notices)
    report.steps = await applySteps(context, steps)
  }
  const revertApiServers = async (): Promise<void> => {
    if (!options.showsOutage) updater.warnOfOutage(controlPlanes)
    for (const controlPlane of controlPlanes) {
      report.apiServers.push(await updater.update(controlPlane))
      const caFile = controlPlane.desired?.manifest.caFile
      if (caFile) report.notices.push(`${controlPlane.spec.name} verifies kubelets with ${caFile} again`)
    }
  }

  const apiWasUp = cluster.api !== undefined
  if (apiWasUp) await revertObjects().catch(noteError)
  await revertApiServers().catch(noteError)
  const changed = updater.notices.length > 0 || controlPlanes.some(({ desired }) => desired)
  if (!apiWasUp && (recorded || changed)) {
    // The flag may have been what kept the API server from starting.
    if (changed && !dryRun) await cluster.tryConnect()
    await revertObjects().catch(noteError)
  }
  const unrecorded = unrecordedControlPlanes(context)
  if (unrecorded.length > 0) {
    const cause = `not recorded as control planes, so left as they are: ${listed(unrecorded)}`
    const hint = 'Run certlet node import --from-cluster, and then this again. To leave them, pass --force.'
    if (options.force) report.notices.push(cause)
    else errors.push(new CertletError('control-plane-not-recorded', cause, hint))
  }
  if (recorded && !dryRun && errors.length === 0) await writeTrustRecord(folder.dir, undefined)
  return report
}

/** A client that goes back to its earlier CA file. */
interface RevertedClient {
  /** The subject of "would reject". */
  description: string
  now: readonly Certificate[]
  earlier: readonly Certificate[]
}

const REJECTION_HINT =
  "First put those nodes' earlier certificates back: certlet certs rollback --force NAME. Or add pki/kubelet-ca.crt to " +
  "the CA file that the client goes back to, but never to the cluster's ca.crt: the kubelet CA could then sign an " +
  "administrator's login. With --force, logs, exec or metrics stop working for those nodes."

/** `trust remove` gives clients their earlier CA file again, which may not cover what the kubelets serve by now. */
async function refuseUnsafeRemoval(context: Context, controlPlanes: readonly ControlPlaneNode[]): Promise<void> {
  const { folder, connections, cluster, cas, progress } = context
  // An API server that is down accepts no kubelet now, so it loses nothing.
  const clients = controlPlanes.flatMap(({ spec, server, desired, ready }): RevertedClient[] => {
    if (!ready || !desired?.manifest.caFile) return []
    const description = `the API server of ${spec.name}, with ${quoted(desired.manifest.caFile)},`
    return [{ description, now: server.bundle, earlier: desired.trusted ?? [] }]
  })
  // A removal must work on a broken cluster too. The step that edits metrics-server reports what cannot be read.
  if (cluster.api) clients.push(...(await revertedMetricsServer(cluster.api.client).catch(() => [])))
  if (clients.length === 0) return
  const kubelets = await mapNodes(progress, folder.nodes, async (spec) => ({
    name: spec.name,
    chain: hasLogin(spec) ? await connections.use(spec, servedChain).catch(() => undefined) : undefined,
  }))
  const issuers = [cas.bundle[0], ...readChain(folder.dir)]
  for (const { description, now, earlier } of clients) {
    // A node that cannot be read is taken to have a certificate from this folder's CA.
    const rejected = kubelets.filter(({ chain }) =>
      chain ? accepts(now, chain) && !accepts(earlier, chain) : !acceptsIssuers(earlier, issuers),
    )
    if (rejected.length === 0) continue
    const cause = `${description} would reject the kubelets of ${listed(namesOf(rejected))}`
    throw new CertletError('client-would-reject', cause, REJECTION_HINT)
  }
}

async function servedChain(node: RemoteNode): Promise<readonly Certificate[]> {
  const facts = await node.inspect()
  const served = facts.kubelet.serverTlsBootstrap ? await handshakeIfListening(node, facts) : undefined
  return served?.chain ?? facts.installed.chain
}

async function revertedMetricsServer(client: KubeClient): Promise<RevertedClient[]> {
  const server = await findMetricsServer(client)
  const current = server && !server.manager && (await metricsVerifier(client, server))
  if (!server || !current) return []
  const reverted = readMetricsServer(withoutCertlet(server.deployment))
  const name = `${server.title}, with its earlier flags,`
  try {
    const earlier = await metricsVerifier(client, reverted)
    return earlier ? [{ description: name, now: current.trusted, earlier: earlier.trusted }] : []
  } catch (error) {
    const description = `${name} may not trust this CA (${printable(messageOf(error))}), and`
    return [{ description, now: current.trusted, earlier: [] }]
  }
}
