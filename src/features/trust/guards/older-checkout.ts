// Keeps an outdated checkout of the cluster folder from undoing what a newer one did.
import type { Context } from '../../../core/context/context.js'
import { folderBehind } from '../../../core/folder/folder-behind.js'
import { hasLogin } from '../../../core/folder/managers.js'
import { includesCa, type OwnCas, refuseBehind } from '../../../core/node/ca-files.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { WITH_CLUSTER_CA } from '../cluster-ca.js'
import { onNode } from '../errors.js'
import {
  apiServerVerifiers,
  type ControlPlaneReport,
  controlPlanesOf,
  readControlPlanes,
} from '../verifiers/control-planes.js'

/** How many workers are read in a folder that has no control plane with a login. */
const WORKER_SAMPLE = 3

/** For changes that no single node can refuse: the stage of a CA rotation, ConfigMaps, the signer's Secret. */
export async function refuseOlderCheckout(
  { folder, connections, cas }: Pick<Context, 'folder' | 'connections' | 'cas'>,
  refuse = refuseBehind,
): Promise<ControlPlaneReport[]> {
  const controlPlanes = controlPlanesOf(folder).filter(hasLogin)
  const specs = controlPlanes.length > 0 ? controlPlanes : folder.nodes.filter(hasLogin).slice(0, WORKER_SAMPLE)
  const reports = await readControlPlanes(connections, specs)
  checkNodeCas(reports, cas, refuse)
  return reports
}

/** Runs `refuse` on the CA files of each node that could be read. */
export function checkNodeCas(reports: readonly ControlPlaneReport[], cas: OwnCas, refuse: typeof refuseBehind): void {
  for (const { name, ca } of reports) {
    try {
      if (ca) refuse(ca, cas)
    } catch (error) {
      throw onNode(name, error)
    }
  }
}

/** A CA rotation repeats the `trust apply` that the folder records, which would undo a later `trust remove`. */
export function refuseRemovedTrust(reports: readonly ControlPlaneReport[]): void {
  const servers = reports.flatMap(({ server }) => server ?? [])
  if (servers.length === 0 || servers.some(({ isBundle }) => isBundle)) return
  const cause = 'this checkout records trust apply, but no API server verifies kubelets with the bundle'
  throw folderBehind(cause, 'Otherwise first run certlet trust apply, or certlet trust remove.')
}

/** The folder records the cluster's CA only once every API server has it. If none has it now, it was withdrawn since. */
export function refuseWithdrawnClusterCa(
  reports: readonly ControlPlaneReport[],
  clusterCas: readonly Certificate[],
): void {
  const servers = apiServerVerifiers(reports).known.filter(({ trusted }) => trusted.length > 0)
  if (servers.length === 0 || clusterCas.every((ca) => servers.some(({ trusted }) => includesCa(trusted, ca)))) return
  const cause = "the API servers no longer trust the cluster's CA, and this checkout would put it back"
  throw folderBehind(cause, `To trust it again: ${WITH_CLUSTER_CA}`)
}
