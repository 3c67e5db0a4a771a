import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import type { SanPlanner } from '../../../core/context/san-planner.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import { certificateManagerOf, repairHintFor, whyStale } from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly } from '../../../core/managers/direct-handshake.js'
import { fetchSignerNodeChain, unrecordedSignerNodes } from '../../../core/managers/signer-nodes.js'
import { clientBundle, type OwnCas, refuseForeignCa } from '../../../core/node/ca-files.js'
import type { Expected } from '../../../core/node/health.js'
import { KubeletProbe, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import { listed, plural } from '../../../lib/text.js'
import { type Certificate, type Chain, isSignedByAny } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { readClusterCas, WITH_CLUSTER_CA } from '../cluster-ca.js'
import { accepts, controlPlanesOf } from '../verifiers/control-planes.js'

export interface Expiry {
  node: string
  notAfter: Date
}

interface FailingNode {
  node: string
  why: string
  fix: string
}

/** Whether a verifying client would accept the cluster's kubelets. */
type Readiness = Awaited<ReturnType<typeof checkKubelets>>

interface ReadinessOptions {
  cas: OwnCas
  /** What clients trust besides. */
  otherCas: readonly Certificate[]
  /** Whether a node may hold another kubelet CA. */
  replaceCa: boolean
}

const IMPORT = 'Record it: certlet node import --from-cluster.'
const ROTATE = 'Give it a certificate: certlet certs rotate --if-needed.'
const UNSUPPORTED = 'certlet cannot give it a certificate.'
const MAX_NAMED = 50

export async function checkKubelets(context: Context, api: ClusterApi, options: ReadinessOptions) {
  const { progress } = context
  const trusted = clientBundle(options.cas)
  const recorded = specsByNode(context)
  const unrecorded = new Map((await unrecordedSignerNodes(context)).map((spec) => [spec.name, spec]))
  const onOtherCas: { node: string; chain: Chain }[] = []
  let clusterCas: Promise<Certificate[]> | undefined

  async function check(spec: NodeSpec, kubeNode: KubeNode): Promise<Expiry | FailingNode> {
    const node = kubeNode.name
    const { chain, why } = await (certificateManagerOf(spec)
      ? judgeWithoutLogin(context, spec, kubeNode, trusted)
      : context.connections.use(spec, (remote) => judgeByLogin(context.sans, remote, kubeNode, options)))
    const expiry = { node, notAfter: chain[0].notAfter }
    if (why === undefined) return expiry
    // Its SANs are not judged: certs rotate would correct them, but it needs the clients to trust this folder first.
    if (!accepts(trusted, chain) && accepts(options.otherCas, chain)) {
      onOtherCas.push({ node, chain })
      return expiry
    }
    const fix = fixFor(context.folder, spec)
    clusterCas ??= readClusterCas(api.client)
    if (!isSignedByAny(chain, await clusterCas) || isSignedByAny(chain, trusted)) return { node, why, fix }
    const trustClusterCa = `If a signer only approves its requests: ${WITH_CLUSTER_CA}.`
    return { node, why: "the cluster's CA signed its certificate", fix: `${trustClusterCa} Otherwise: ${fix}` }
  }

  const targets = [...api.nodes.values()].map((kubeNode) => {
    const spec = recorded.get(kubeNode.name) ?? unrecorded.get(kubeNode.name)
    return { name: spec?.name ?? kubeNode.name, spec, kubeNode }
  })
  const results = await mapNodes(progress, targets, async ({ spec, kubeNode }) => {
    const node = kubeNode.name
    if (kubeNode.windows) return { node, why: 'it runs Windows', fix: UNSUPPORTED }
    if (!spec) return { node, why: 'it is not in certlet.yaml', fix: IMPORT }
    return check(spec, kubeNode).catch((error: unknown) => {
      const { message, hint } = asCertletError(error)
      return { node, why: `it could not be checked: ${message}`, fix: hint.replace(/\bNAME\b/g, 'NODE') }
    })
  })
  const misnamed = api.misnamed.map((node) => ({ node, why: 'no certificate can hold its name', fix: UNSUPPORTED }))
  return {
    /** The Nodes that it would accept, by earliest expiry. */
    passing: results.filter((result) => 'notAfter' in result).sort((a, b) => +a.notAfter - +b.notAfter),
    failing: [...misnamed, ...results.filter((result) => 'why' in result)],
    /** Those of `passing` that only one of the other CAs vouches for. */
    onOtherCas,
  }
}

function fixFor(folder: ClusterFolder, spec: NodeSpec): string {
  if (!folder.find(spec.name)) return IMPORT
  const manager = certificateManagerOf(spec)
  return manager ? `Give it a certificate, ${repairHintFor(manager, folder.state.get(spec.name))}.` : ROTATE
}

/** What a kubelet serves, and why a client would reject it. */
async function judgeByLogin(sans: SanPlanner, node: RemoteNode, kubeNode: KubeNode, options: ReadinessOptions) {
  const { cas, replaceCa } = options
  const facts = await node.inspect()
  // From a checkout older than a CA rotation, every kubelet would pass by its cross-certificate.
  if (!replaceCa) refuseForeignCa(facts.ca, cas)
  const served = await new KubeletProbe(node, facts).handshake()
  const expected = { ...sans.expected(node, facts), trusted: clientBundle(cas) }
  const why = whyRejected(served.chain, expected, kubeNode)
  if (why !== undefined || facts.kubelet.serverTlsBootstrap) return { chain: served.chain, why }
  const { chain } = facts.installed
  const later = servesChain(served, chain) ? undefined : trustProblem(chain, expected.trusted, expected.now)
  return { chain: served.chain, why: later && `after its next restart, ${later}` }
}

async function judgeWithoutLogin(context: Context, spec: NodeSpec, kubeNode: KubeNode, trusted: Certificate[]) {
  const chain = await (usesSigner(spec) ? fetchSignerNodeChain : fetchChainDirectly)(context, spec)
  const why = whyRejected(chain, { ...context.sans.expectedOf(spec), trusted }, kubeNode)
  if (why !== undefined || isSignedByAny(chain, trusted)) return { chain, why }
  // It passes only by an intermediate, which may be the cross-certificate of a rotation that this checkout lacks.
  const state = context.folder.state.get(spec.name)
  const isUnknown = usesSigner(spec) || whyStale(state, chain[0]) !== undefined
  if (!isUnknown) return { chain, why: undefined }
  return { chain, why: 'its certificate is from a CA that this folder lacks; is the checkout up to date?' }
}

function whyRejected(chain: Chain, { trusted, choice, now }: Expected, kubeNode: KubeNode): string | undefined {
  const problem = trustProblem(chain, trusted, now)
  if (problem !== undefined) return problem
  // An address that the settings exclude is taken not to be dialled, unless it is the one that clients try first.
  const wanted = new Set([kubeNode.internalIp, ...choice.names, ...choice.withheld.map(({ name }) => name)])
  const missing = kubeNode.addresses.filter((address) => wanted.has(address) && !chain[0].sans.includes(address))
  return missing.length > 0 ? `its certificate lacks ${listed(missing, 5)}` : undefined
}

export function notReadyError({ passing, failing }: Readiness): CertletError {
  const named = failing.map(({ node, why }) => `${node} (${why})`)
  const cause = `${plural(failing.length, 'Node')} would fail verification: ${listed(named, MAX_NAMED)}`
  const force =
    passing.length > 0
      ? 'With --force, logs, exec and metrics stop working for such a Node.'
      : 'Even --force needs one Node that passes, to test the change on.'
  return new CertletError('nodes-not-ready', cause, [...new Set(failing.map(({ fix }) => fix)), force].join(' '))
}

/** The folder's entries, by the name of their Node. */
function specsByNode({ folder, cluster }: Pick<Context, 'folder' | 'cluster'>): Map<string | undefined, NodeSpec> {
  return new Map(folder.nodes.map((spec) => [cluster.node(spec.name)?.name, spec]))
}

/** Control plane Nodes that the folder has as workers, or lacks and has no login for, so that certlet would miss their API servers. */
export function unrecordedControlPlanes(context: Pick<Context, 'folder' | 'cluster'>): string[] {
  const known = new Set(controlPlanesOf(context).map(({ name }) => context.cluster.node(name)?.name))
  return [...(context.cluster.api?.nodes.values() ?? [])]
    .filter(({ name, controlPlane }) => controlPlane && !known.has(name))
    .map(({ name }) => name)
}
