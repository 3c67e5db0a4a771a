// The clients that verify kubelets now, whoever set them up.
import { hasLogin, whyNoLogin } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import { messageOf } from '../../errors.js'
import { type ControlPlaneTrust, inspectKubeletTrust } from '../../node/kubelet-trust.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { inParallel } from '../../rollout/limits.js'
import { printable, quoted } from '../../text.js'
import type { Certificate } from '../../x509/certificate.js'
import { isSameCa } from '../../x509/lineage.js'
import { trustProblem } from '../../x509/verify.js'
import { LANES, type Run } from '../run.js'

export interface Verifier {
  name: string
  trusted: readonly Certificate[]
  /** False if it may be running with an earlier list. */
  loaded: boolean
}

export interface Verifiers {
  known: Verifier[]
  /** Why there may be others. */
  unseen: string[]
}

/** What each control plane said, or why it said nothing. */
export type ControlPlaneReports = Map<string, ControlPlaneTrust | string>

export const accepts = (trusted: readonly Certificate[], chain: readonly Certificate[]): boolean =>
  trustProblem(chain, trusted, new Date()) === undefined

/** The same for a certificate that is yet to be issued. `issuers` are its CA, and what is sent after it. */
export function acceptsIssuers(trusted: readonly Certificate[], issuers: readonly Certificate[]): boolean {
  const valid = trusted.filter(({ notAfter }) => notAfter > new Date())
  return issuers.some((issuer) => valid.some((ca) => isSameCa(ca, issuer) || issuer.isSignedBy(ca)))
}

export const controlPlanesOf = ({ folder }: Run): NodeSpec[] =>
  folder.nodes.filter(({ role }) => role === 'control-plane')

/** `open` is used in place of a second login to that node. */
export async function askControlPlanes(
  run: Run,
  specs: readonly NodeSpec[],
  open?: RemoteNode,
): Promise<ControlPlaneReports> {
  const ask = (spec: NodeSpec): Promise<ControlPlaneTrust | string> | string => {
    if (spec.name === open?.spec.name) return inspectKubeletTrust(open).catch(messageOf)
    return hasLogin(spec) ? run.visit(spec, inspectKubeletTrust).catch(messageOf) : whyNoLogin(spec)
  }
  return new Map(await inParallel(specs, LANES, async (spec) => [spec.name, await ask(spec)] as const))
}

export function apiServersIn(reports: ControlPlaneReports): Verifiers {
  const found: Verifiers = { known: [], unseen: [] }
  for (const [node, report] of reports) {
    const name = `the API server of ${node}`
    if (typeof report === 'string') found.unseen.push(`${name} could not be read (${report})`)
    if (typeof report === 'string' || !report.server?.caFile) continue
    const { caFile, trusted, loaded } = report.server
    if (trusted) found.known.push({ name, trusted, loaded })
    else found.unseen.push(`${name} verifies with ${quoted(caFile)}, which was not found`)
  }
  return found
}

/** Reads the control planes over their logins, and asks the API, if it is at hand, about the rest. */
export async function findVerifiers(run: Run, open: RemoteNode): Promise<Verifiers> {
  const others = controlPlanesOf(run).filter(({ name }) => name !== open.spec.name)
  const isControlPlane = open.spec.role === 'control-plane'
  const reports = await askControlPlanes(run, isControlPlane ? [open.spec, ...others] : others, open)
  if (!run.cluster) {
    const found = apiServersIn(reports)
    return reports.size > 0 ? found : { ...found, unseen: ['no control plane is recorded'] }
  }
  const { clusterVerifiers } = await import('./cluster-verifiers.js')
  const { known, unseen } = await clusterVerifiers(run, run.cluster, reports)
  return { known, unseen: unseen.map(printable) }
}
