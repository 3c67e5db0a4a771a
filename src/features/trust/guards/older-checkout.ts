import type { Context } from '../../../core/context/context.js'
import { hasLogin } from '../../../core/folder/managers.js'
import { type OwnCas, refuseBehind, refuseForeignCa } from '../../../core/node/ca-files.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { type ControlPlaneReports, controlPlanesOf, readControlPlanes } from '../verifiers/control-planes.js'

/** How many workers are asked in a folder that has no control plane to ask. */
const SAMPLE = 3

/** For work that reaches beyond one node: the folder's stage, ConfigMaps, the signer's Secret. */
export async function refuseOlderCheckout(context: Context, refuse = refuseBehind): Promise<ControlPlaneReports> {
  const controlPlanes = controlPlanesOf(context).filter(hasLogin)
  const specs = controlPlanes.length > 0 ? controlPlanes : context.folder.nodes.filter(hasLogin).slice(0, SAMPLE)
  const reports = await readControlPlanes(context, specs)
  refuseIfAnyNodeDisagrees(reports, context.cas, refuse)
  return reports
}

/** For a folder that records `trust apply`: a CA rotation applies it again, which would undo a `trust remove`. */
export function refuseRemovedTrust(reports: ControlPlaneReports): void {
  const servers = [...reports.values()].flatMap((report) => (typeof report === 'string' ? [] : (report.server ?? [])))
  if (servers.length === 0 || servers.some(({ isBundle }) => isBundle)) return
  throw new CertletError(
    'folder-behind',
    'this checkout records trust apply, and no API server verifies kubelets with the bundle',
    'Bring this checkout up to date (git pull). Otherwise first run certlet trust apply, or certlet trust remove.',
  )
}

/** A node that is away holds nothing up. */
export function refuseIfAnyNodeDisagrees(reports: ControlPlaneReports, cas: OwnCas, refuse = refuseForeignCa): void {
  for (const [name, report] of reports) {
    try {
      if (typeof report !== 'string') refuse(report.ca, cas)
    } catch (cause) {
      const { code, message, hint } = asCertletError(cause)
      throw new CertletError(code, `${name}: ${message}`, hint, { cause })
    }
  }
}
