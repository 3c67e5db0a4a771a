// Keeps an outdated checkout of the cluster folder from undoing what a newer one did.
import type { Context } from '../../../core/context/context.js'
import { folderBehind } from '../../../core/folder/folder-behind.js'
import { hasLogin } from '../../../core/folder/managers.js'
import { type OwnCas, refuseBehind } from '../../../core/node/ca-files.js'
import { withNodeName } from '../errors.js'
import { type ControlPlaneReport, controlPlanesOf, readControlPlanes } from '../verifiers/control-planes.js'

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
      throw withNodeName(name, error)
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
