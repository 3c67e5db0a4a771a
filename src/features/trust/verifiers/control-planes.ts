// The clients that verify kubelets, and the CAs that they trust. API servers are read through a login to their node.

import pMap from 'p-map'
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY, type NodeConnections } from '../../../core/context/node-connections.js'
import { entriesForNodes } from '../../../core/folder/logins.js'
import { hasLogin, whyNoLogin } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { unrecordedNodes } from '../../../core/managers/signer-nodes.js'
import { type CaFacts, readCaFacts } from '../../../core/node/facts.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { messageOf } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import source from '../api-server/inspect.sh?raw'

/** An API server or metrics-server that verifies kubelets now, whoever set it up. */
export interface Verifier {
  name: string
  trusted: readonly Certificate[]
  /** False if it may be running with an earlier version of its CA file. */
  loaded: boolean
}

export interface Verifiers {
  known: Verifier[]
  /** A reason for each client that may verify kubelets, but could not be read. */
  unknown: string[]
}

export const accepts = (trusted: readonly Certificate[], chain: readonly Certificate[]): boolean =>
  trustProblem(chain, trusted, new Date()) === undefined

/** Like `accepts`, for a certificate that is yet to be issued. `issuers` are its CA and that CA's chain. */
export function acceptsIssuers(trusted: readonly Certificate[], issuers: readonly Certificate[]): boolean {
  const valid = trusted.filter(({ notAfter }) => notAfter > new Date())
  return issuers.some((issuer) => valid.some((ca) => isSameCa(ca, issuer) || issuer.isSignedBy(ca)))
}

/** A node gives a process's start only to the second, and counts it from a boot time that is as coarse. */
export const CLOCK_SLACK_SECONDS = 2

export interface ControlPlaneReport {
  name: string
  /** Why the node could not be read. The other fields are then absent. */
  failure?: string
  ca?: Pick<CaFacts, 'bundle' | 'apiBundle' | 'replaced' | 'history'>
  /** Absent on a node that has no API server. */
  server?: {
    /** Its --kubelet-certificate-authority; empty if it verifies nothing. */
    caFile: string
    /** That file is the bundle that certlet maintains. */
    isBundle: boolean
    /** Undefined if the file was not found. */
    trusted: Certificate[] | undefined
    /** False if the file was written after the process read it. */
    loaded: boolean
  }
}

/** The folder's, and those that have joined since, if its login serves for them. They are sent no secret. */
export function controlPlanesOf(context: Pick<Context, 'folder' | 'cluster'>): NodeSpec[] {
  const { folder } = context
  const joined = unrecordedNodes(context).filter(({ controlPlane }) => controlPlane)
  const entryFor = entriesForNodes(folder)
  const entries = [...folder.nodes, ...joined.flatMap((node) => entryFor(node) ?? [])]
  return entries.filter(({ role }) => role === 'control-plane')
}

/** `connected` is used in place of a second login to that node. */
export function readControlPlanes(connections: NodeConnections, specs: readonly NodeSpec[], connected?: RemoteNode) {
  async function read(spec: NodeSpec): Promise<ControlPlaneReport> {
    const { name } = spec
    const isConnected = name === connected?.spec.name
    if (!isConnected && !hasLogin(spec)) return { name, failure: whyNoLogin(spec) }
    const reading = isConnected ? readControlPlane(connected) : connections.use(spec, readControlPlane)
    return reading.catch((error: unknown) => ({ name, failure: messageOf(error) }))
  }
  return pMap(specs, read, { concurrency: CONCURRENCY })
}

export async function readControlPlane(node: RemoteNode): Promise<ControlPlaneReport> {
  const { name } = node.spec
  const reply = await node.run({ entry: 'inspect_kubelet_trust', uses: ['watch', 'ca-facts'], sources: [source] })
  const ca = readCaFacts(reply)
  const caFile = reply.text('ca-file')
  if (caFile === undefined) return { name, ca }
  const trusted = reply.has('trusted') ? reply.certificates('trusted') : undefined
  const outdated = Number(reply.text('written')) > Number(reply.text('started')) + CLOCK_SLACK_SECONDS
  return { name, ca, server: { caFile, isBundle: reply.has('is-bundle'), trusted, loaded: !outdated } }
}

export function apiServerVerifiers(reports: readonly ControlPlaneReport[]): Verifiers {
  const { known, unknown }: Verifiers = { known: [], unknown: [] }
  for (const { name: node, failure, server } of reports) {
    const name = `the API server of ${node}`
    if (failure !== undefined) unknown.push(`${name} could not be read (${failure})`)
    if (!server?.caFile) continue
    const { caFile, trusted, loaded } = server
    if (trusted) known.push({ name, trusted, loaded })
    else unknown.push(`${name} verifies with ${quoted(caFile)}, which was not found`)
  }
  return { known, unknown }
}
