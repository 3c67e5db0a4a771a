import type { Context } from '../../core/context/context.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import { API_SERVER_TIMEOUT_MS } from './api-server/change.js'
import { filesBeforeTrust } from './api-server/desired-files.js'
import { recoverAndSurvey } from './api-server/unfinished.js'
import { updateApiServer, warnOfOutage } from './api-server/update.js'
import type { TrustOptions, TrustReport } from './apply.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { refuseUnsafeRemoval } from './guards/remove-guard.js'
import { applySteps, planObjectRemoval } from './objects/plan.js'

interface RemovalReport extends TrustReport {
  /** What could not be put back. The rest was. */
  errors: CertletError[]
}

/** Puts back what `applyTrust` changed, as far as it can be reached. It needs neither the CA key nor the folder's record. */
export async function removeTrust(
  context: Context,
  options: Pick<TrustOptions, 'force' | 'apiServerTimeoutMs' | 'settleMs'> = {},
): Promise<RemovalReport> {
  const { apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS, settleMs = 0 } = options
  const { folder, cluster, cas, dryRun } = context
  const recorded = readTrustRecord(folder.dir)
  const restart = { timeoutMs, settleMs, keepIfStillDown: true }
  const survey = await recoverAndSurvey(context, (node, server) => filesBeforeTrust(node, server, cas), restart)
  const { controlPlanes } = survey
  if (!options.force) await refuseUnsafeRemoval(context, controlPlanes)

  const errors = [...(survey.error ? [survey.error] : []), ...survey.failures]
  const report: RemovalReport = { apiServers: [], steps: [], notices: [...survey.notices], errors }
  const noteError = (error: unknown): void => void errors.push(asCertletError(error))
  const revertObjects = async (): Promise<void> => {
    if (!cluster.api) throw apiNotAsked()
    const { steps, notices } = await planObjectRemoval(cluster.api.client, timeoutMs)
    report.notices.push(...notices)
    report.steps = await applySteps(context, steps)
  }
  const revertApiServers = async (): Promise<void> => {
    warnOfOutage(context.progress, controlPlanes)
    for (const controlPlane of controlPlanes) {
      report.apiServers.push(await updateApiServer(context, controlPlane, restart))
      const caFile = controlPlane.desired?.manifest.caFile
      if (caFile) report.notices.push(`${controlPlane.spec.name} verifies kubelets with ${caFile} again`)
    }
  }

  const apiWasUp = cluster.api !== undefined
  if (apiWasUp) await revertObjects().catch(noteError)
  await revertApiServers().catch(noteError)
  const changed = survey.notices.length > 0 || controlPlanes.some(({ desired }) => desired)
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

function apiNotAsked(): CertletError {
  const cause = "without the API, kubeadm's ClusterConfiguration and metrics-server were not put back"
  return new CertletError('api-not-asked', cause, 'Run this again with --kubeconfig once the API answers.')
}
