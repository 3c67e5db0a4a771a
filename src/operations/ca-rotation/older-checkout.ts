import { hasLogin } from '../../cluster/managers.js'
import { asCertletError, CertletError } from '../../errors.js'
import { type OwnCas, refuseBehind, refuseForeignCa } from '../../node/ca-files.js'
import type { Run } from '../run.js'
import { askControlPlanes, type ControlPlaneReports, controlPlanesOf } from '../trust/verifiers.js'

/** How many workers are asked in a folder that has no control plane to ask. */
const SAMPLE = 3

const asked = new WeakMap<Run, Promise<ControlPlaneReports>>()

/** For work that reaches beyond one node: the folder's stage, ConfigMaps, the signer's Secret. Asks once a run. */
export async function refuseOlderCheckout(run: Run, refuse = refuseBehind): Promise<void> {
  const controlPlanes = controlPlanesOf(run).filter(hasLogin)
  const specs = controlPlanes.length > 0 ? controlPlanes : run.folder.nodes.filter(hasLogin).slice(0, SAMPLE)
  const reports = asked.get(run) ?? askControlPlanes(run, specs)
  asked.set(run, reports)
  refuseByReports(await reports, run.cas, refuse)
}

/** A node that is away holds nothing up. */
export function refuseByReports(reports: ControlPlaneReports, cas: OwnCas, refuse = refuseForeignCa): void {
  for (const [name, report] of reports) {
    try {
      if (typeof report !== 'string') refuse(report.ca, cas)
    } catch (cause) {
      const { code, message, hint } = asCertletError(cause)
      throw new CertletError(code, `${name}: ${message}`, hint, { cause })
    }
  }
}
