import type { ClusterApi } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { readTrustRecord } from '../../core/folder/trust-record.js'
import { clientBundle } from '../../core/node/ca-files.js'
import { toPem } from '../../lib/x509/certificate.js'
import { filesToVerify } from './api-server/desired-files.js'
import { surveyControlPlanes } from './api-server/survey.js'
import { describeOutage, hasUnfinishedChange } from './api-server/update.js'
import { commonFlagPath } from './apply.js'
import { planObjectChanges } from './objects/plan.js'

export interface TrustPreview {
  /** False if `trust apply` would change nothing. */
  isNeeded: boolean
  /** The control planes whose API server would restart. */
  restarts: string[]
  /** Set if the whole API would be away meanwhile. */
  outage: string | undefined
  /** Whether some API server verifies kubelets now, with any CA. */
  verifiesAlready: boolean
  /** The changes of API objects. */
  changes: string[]
  notices: string[]
}

/** What `trust apply` will do once the kubelets have their certificates. It refuses what that would, but for them. */
export async function previewTrust(context: Context, api: ClusterApi): Promise<TrustPreview> {
  const { cas, folder, timeoutMs } = context
  const { controlPlanes, failures } = await surveyControlPlanes(context, (node, server) =>
    filesToVerify(node, server, cas),
  )
  if (failures[0]) throw failures[0]
  const flagPath = commonFlagPath(controlPlanes)
  const bundlePem = toPem(clientBundle(cas))
  const { steps, notices } = await planObjectChanges(context, api, { bundlePem, flagPath, timeoutMs })
  const restarts = controlPlanes.filter(({ desired }) => desired).map(({ spec }) => spec.name)
  const isUnfinished = controlPlanes.some(hasUnfinishedChange) || readTrustRecord(folder.dir)?.flagPath !== flagPath
  return {
    isNeeded: restarts.length + steps.length > 0 || isUnfinished,
    restarts,
    outage: describeOutage(controlPlanes),
    verifiesAlready: controlPlanes.some(({ server }) => server.manifest.caFile !== ''),
    changes: steps.map(({ title }) => title),
    notices,
  }
}
