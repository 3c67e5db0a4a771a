import type { Context } from '../../core/context/context.js'
import { readTrustRecord, writeTrustRecord } from '../../core/folder/trust-record.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { listed } from '../../lib/text.js'
import {
  API_SERVER_TIMEOUT_MS,
  surveyControlPlanes,
  updateApiServer,
  warnOfOutage,
} from './api-server/control-planes.js'
import { filesBeforeTrust } from './api-server/desired-files.js'
import type { TrustOptions, TrustReport } from './apply.js'
import { restoreBackups } from './backups.js'
import { unrecordedControlPlanes } from './guards/kubelet-readiness.js'
import { refuseUnsafeRemoval } from './guards/remove-guard.js'
import { planClientUntrust } from './objects/plan.js'
import { applySteps } from './steps.js'

export interface UntrustReport extends TrustReport {
  /** What could not be put back. The rest was. */
  errors: CertletError[]
}

/** Puts back what `applyTrust` changed, as far as it can be reached. It needs neither the CA key nor the folder's record. */
export async function removeTrust(
  context: Context,
  options: Pick<TrustOptions, 'force' | 'apiServerTimeoutMs' | 'settleMs'> = {},
): Promise<UntrustReport> {
  const { apiServerTimeoutMs: timeoutMs = API_SERVER_TIMEOUT_MS, settleMs = 0 } = options
  const { kube, dryRun } = context
  const recorded = readTrustRecord(context.folder.dir)
  const report: UntrustReport = { apiServers: [], steps: [], notices: [], errors: [] }
  const note = (error: unknown): void => void report.errors.push(asCertletError(error))
  const revertClients = async (): Promise<void> => {
    if (!context.cluster.api) throw apiNotAsked()
    const { steps, notices } = await planClientUntrust(context.cluster.api, { timeoutMs })
    report.notices.push(...notices)
    report.steps = await applySteps(context, steps)
  }

  let { controlPlanes: planes, failures } = await surveyControlPlanes(context, filesBeforeTrust, timeoutMs)
  const restored = await restoreBackups(context, planes, timeoutMs).catch((error: unknown) => {
    note(error)
    return []
  })
  if (restored.length > 0)
    ({ controlPlanes: planes, failures } = await surveyControlPlanes(context, filesBeforeTrust, timeoutMs))
  report.notices.push(...restored)
  if (!options.force) await refuseUnsafeRemoval(context, planes)
  report.errors.push(...failures.map(({ error }) => error))
  const apiWasUp = context.cluster.api !== undefined
  if (apiWasUp) await revertClients().catch(note)
  warnOfOutage(context, planes)
  try {
    for (const plane of planes) {
      report.apiServers.push(
        await updateApiServer(context, plane, { timeoutMs, settleMs, proofNode: undefined, repairing: true }),
      )
      const earlier = plane.desired?.manifest.caFile
      if (earlier) report.notices.push(`${plane.spec.name} verifies kubelets with ${earlier} again`)
    }
  } catch (error) {
    note(error)
  }
  const changed = restored.length > 0 || planes.some(({ desired: wish }) => wish)
  if (!apiWasUp && (recorded || changed)) {
    // The flag may have been what kept the API server from starting.
    if (kube && changed && !dryRun) await context.cluster.connect(kube)
    await revertClients().catch(note)
  }
  const unrecorded = unrecordedControlPlanes(context)
  if (unrecorded.length > 0) {
    const cause = `not recorded as control planes, so left as they are: ${listed(unrecorded)}`
    const hint = 'Run certlet node import --from-cluster, and then this again. To leave them, pass --force.'
    if (options.force) report.notices.push(cause)
    else note(new CertletError('control-plane-not-recorded', cause, hint))
  }
  if (recorded && !dryRun && report.errors.length === 0) await writeTrustRecord(context.folder.dir, undefined)
  return report
}

function apiNotAsked(): CertletError {
  return new CertletError(
    'api-not-asked',
    "without the API, kubeadm's ClusterConfiguration and metrics-server were not put back",
    'Run this again with --kubeconfig once the API answers.',
  )
}
