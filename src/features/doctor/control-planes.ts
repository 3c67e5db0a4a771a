// What only a login to the control planes shows.
import type { NodeSpec } from '../../core/folder/model.js'
import { isReplaced, type OwnCas } from '../../core/node/ca-files.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import {
  type ClusterContext,
  type ClusterStatus,
  caStateOf,
  knownControlPlanes,
  openControlPlanes,
  readClusterStatus,
} from '../cluster-certs/index.js'
import { type ControlPlaneReport, readControlPlanes } from '../trust/index.js'
import type { AuditResults } from './audit.js'

export interface Survey {
  status: ClusterStatus
  /** Past and present. Empty if no control plane could be read. */
  clusterCas: Certificate[]
  /** A request through a load balancer shows one API server at most, so each is read on its own node. */
  apiServers: ControlPlaneReport[]
}

/** Undefined if no control plane is known. `labelled` are the folder's entries whose Nodes are control planes. */
export async function surveyCluster(
  context: ClusterContext,
  labelled: readonly NodeSpec[],
): Promise<Survey | undefined> {
  if (knownControlPlanes(context, labelled).length === 0) return undefined
  const controlPlanes = await openControlPlanes(context, { lock: false, also: labelled })
  try {
    const status = await readClusterStatus(context, controlPlanes, { names: [] })
    const { members, unreachable } = controlPlanes
    const specs = context.folder.exists ? [...members, ...unreachable].map(({ spec }) => spec) : []
    const apiServers = await readControlPlanes(context.connections, specs)
    return { status, clusterCas: caStateOf(members).known, apiServers }
  } finally {
    // The other checks must not see the API through connections that are about to end.
    context.cluster.close()
    await controlPlanes.close()
  }
}

export function checkLoadedBundle(
  audit: AuditResults,
  { name, ca: held, server }: ControlPlaneReport,
  cas: OwnCas,
): void {
  if (!server?.isBundle) return
  const { trusted = [], loaded } = server
  if (trusted.length === 0 || !loaded) audit.report('api-server-lacks-bundle', name)
  const replaced = trusted.find((ca) => !cas.everHad(ca) && isReplaced(ca, held?.replaced ?? []))
  if (replaced) audit.report('api-server-trusts-replaced-ca', name, replaced.subject)
}
