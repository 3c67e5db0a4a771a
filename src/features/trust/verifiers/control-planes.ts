// The clients that verify kubelets now, whoever set them up.

import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { hasLogin, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { inParallel } from '../../../core/rollout/limits.js'
import { messageOf } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { type ControlPlaneTrust, inspectKubeletTrust } from '../api-server/kubelet-trust.js'

export interface Verifier {
  name: string
  trusted: readonly Certificate[]
  /** False if it may be running with an earlier list. */
  loaded: boolean
}

export interface Verifiers {
  known: Verifier[]
  /** Why there may be others. */
  unknown: string[]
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

export const controlPlanesOf = ({ folder }: Context): NodeSpec[] =>
  folder.nodes.filter(({ role }) => role === 'control-plane')

/** `open` is used in place of a second login to that node. */
export async function readControlPlanes(
  context: Context,
  specs: readonly NodeSpec[],
  open?: RemoteNode,
): Promise<ControlPlaneReports> {
  const ask = (spec: NodeSpec): Promise<ControlPlaneTrust | string> | string => {
    if (spec.name === open?.spec.name) return inspectKubeletTrust(open).catch(messageOf)
    return hasLogin(spec) ? context.connections.use(spec, inspectKubeletTrust).catch(messageOf) : whyNoLogin(spec)
  }
  return new Map(await inParallel(specs, CONCURRENCY, async (spec) => [spec.name, await ask(spec)] as const))
}

export function apiServerVerifiers(reports: ControlPlaneReports): Verifiers {
  const found: Verifiers = { known: [], unknown: [] }
  for (const [node, report] of reports) {
    const name = `the API server of ${node}`
    if (typeof report === 'string') found.unknown.push(`${name} could not be read (${report})`)
    if (typeof report === 'string' || !report.server?.caFile) continue
    const { caFile, trusted, loaded } = report.server
    if (trusted) found.known.push({ name, trusted, loaded })
    else found.unknown.push(`${name} verifies with ${quoted(caFile)}, which was not found`)
  }
  return found
}
