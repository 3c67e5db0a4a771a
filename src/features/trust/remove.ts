import type { Context } from '../../core/context/context.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { filesBeforeTrust } from './api-server/desired-files.js'
import type { FilePlanner } from './api-server/survey.js'
import { ApiServerUpdater } from './api-server/update.js'
import type { TrustOptions, TrustReport } from './apply.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { refuseUnsafeRemoval } from './guards/remove-guard.js'
import { applySteps, planObjectRemoval } from './objects/plan.js'

interface RemovalReport extends TrustReport {
  /** What could not be put back. The rest was. */
  errors: CertletError[]
}

/** Puts back what `applyTrust` changed, as far as it can be reached. It needs neither the CA key nor the folder's record. */
export async function removeTrust(context: Context, options: TrustOptions = {}): Promise<RemovalReport> {
  const { folder, cluster, cas, dryRun } = context
  const recorded = readTrustRecord(folder.dir)
  const errors: CertletError[] = []
  const noteError = (error: unknown): void => void errors.push(asCertletError(error))
  const updater = new ApiServerUpdater(context, { ...options, keepIfStillDown: true })
  const planFiles: FilePlanner = (node, server) => filesBeforeTrust(node, server, cas)
  const { controlPlanes, failures } = await updater.survey(planFiles, noteError)
  if (!options.force) await refuseUnsafeRemoval(context, controlPlanes)
  errors.push(...failures)

  const report: RemovalReport = { apiServers: [], steps: [], notices: [...updater.notices], errors }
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
    updater.warnOfOutage(controlPlanes)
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
