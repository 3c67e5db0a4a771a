import type { ClusterApi } from '../../../core/context/cluster-api.js'
import type { Context } from '../../../core/context/context.js'
import { CONCURRENCY } from '../../../core/context/node-connections.js'
import { usesSigner } from '../../../core/folder/managers.js'
import type { NodeSpec } from '../../../core/folder/model.js'
import type { CertificateManager } from '../../../core/managers/certificate-manager.js'
import { certificateManagerOf, repairHintFor } from '../../../core/managers/certificate-manager.js'
import { fetchChainDirectly } from '../../../core/managers/direct-handshake.js'
import { expectedFromOutside } from '../../../core/managers/enrolled-nodes.js'
import { fetchSignerNodeChain, unrecordedSignerNodes } from '../../../core/managers/signer-nodes.js'
import { clientBundle, refuseForeignCa } from '../../../core/node/ca-files.js'
import type { Expected } from '../../../core/node/health.js'
import { shows } from '../../../core/node/pair-change.js'
import { Probe } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import { inParallel } from '../../../core/rollout/limits.js'
import { asCertletError, CertletError, messageOf } from '../../../lib/errors.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import { listed, plural } from '../../../lib/text.js'
import type { Certificate, Chain } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { isSignedByAny, readClusterCas, WITH_CLUSTER_CA } from '../cluster-ca.js'
import { accepts } from '../verifiers/control-planes.js'

export interface Expiry {
  node: string
  notAfter: Date
}

/** Whether the cluster's kubelets would pass a verifying client. */
export interface Readiness {
  /** The Nodes that would, and when their certificates end; the earliest first. */
  passing: Expiry[]
  failing: { node: string; why: string; fix: string }[]
  /** Those of `passing` that are on one of the other CAs. */
  onOtherCas: { node: string; chain: Chain }[]
}

export interface Allowance {
  /** What clients trust besides this folder's CAs. */
  otherCas: readonly Certificate[]
  /** Whether a node may hold another kubelet CA. */
  replaceCa: boolean
}

const OWN_CAS_ONLY: Allowance = { otherCas: [], replaceCa: false }

const IMPORT = 'Record it: certlet node import --from-cluster.'
const ROTATE = 'Give it a certificate: certlet certs rotate --if-needed.'
const UNSERVED = 'certlet cannot give it a certificate.'
const CLUSTER_CA = `If a signer only approves its requests: ${WITH_CLUSTER_CA}.`
const MAX_NAMED = 50

export async function checkKubelets(context: Context, view: ClusterApi, allowed = OWN_CAS_ONLY): Promise<Readiness> {
  const { progress } = context
  const specs = specsByNode(context)
  const passing: Expiry[] = []
  const onOtherCas: Readiness['onOtherCas'] = []
  const failing = view.misnamed.map((node) => ({ node, why: 'no certificate can hold its name', fix: UNSERVED }))
  const others = new Map((await unrecordedSignerNodes(context)).map((spec) => [spec.name, spec]))
  let clusterCas: Promise<Certificate[]> | undefined
  progress.begin(view.nodes.size)
  const found = await inParallel([...view.nodes.values()], CONCURRENCY, async (kubeNode) => {
    const node = kubeNode.name
    const spec = specs.get(node) ?? others.get(node)
    if (kubeNode.windows) return { node, why: 'it runs Windows', fix: UNSERVED }
    if (!spec) return { node, why: 'it is not in certlet.yaml', fix: IMPORT }
    const steward = certificateManagerOf(spec)
    try {
      const { chain, why } = await (steward
        ? judgeFromOutside(context, spec, steward, kubeNode)
        : context.connections.use(spec, (remote) => judge(context, remote, kubeNode, allowed)))
      // Its names are not judged: certs rotate, which would mend them, waits for the clients.
      if (why !== undefined && !accepts(clientBundle(context.cas), chain) && accepts(allowed.otherCas, chain)) {
        onOtherCas.push({ node, chain })
        return { node, notAfter: chain[0].notAfter }
      }
      if (why === undefined) return { node, notAfter: chain[0].notAfter }
      clusterCas ??= readClusterCas(view.client)
      if (isSignedByAny(chain, await clusterCas) && !isSignedByAny(chain, clientBundle(context.cas)))
        return {
          node,
          why: "the cluster's CA signed its certificate",
          fix: `${CLUSTER_CA} Otherwise: ${fixOf(context, spec)}`,
        }
      return { node, why, fix: fixOf(context, spec) }
    } catch (error) {
      return {
        node,
        why: `it could not be checked: ${messageOf(error)}`,
        fix: asCertletError(error).hint.replace(/\bNAME\b/g, 'NODE'),
      }
    } finally {
      progress.finish(spec.name)
    }
  })
  for (const item of found) {
    if (item.notAfter) passing.push({ node: item.node, notAfter: item.notAfter })
    else failing.push(item)
  }
  return { passing: passing.sort((a, b) => a.notAfter.getTime() - b.notAfter.getTime()), failing, onOtherCas }
}

function fixOf({ folder }: Context, spec: NodeSpec): string {
  if (!folder.find(spec.name)) return IMPORT
  const steward = certificateManagerOf(spec)
  return steward ? `Give it a certificate, ${repairHintFor(steward, folder.state.get(spec.name))}.` : ROTATE
}

function specsByNode(context: Context): Map<string | undefined, NodeSpec> {
  return new Map(context.folder.nodes.map((spec) => [context.cluster.node(spec.name)?.name, spec]))
}

/** What a kubelet serves, and what is wrong with that. */
interface Verdict {
  chain: Chain
  why: string | undefined
}

async function judge(
  context: Context,
  node: RemoteNode,
  kubeNode: KubeNode,
  { replaceCa }: Allowance,
): Promise<Verdict> {
  const facts = await node.inspect()
  // From a checkout older than a CA rotation, every kubelet would pass by its cross-certificate.
  if (!replaceCa) refuseForeignCa(facts.ca, context.cas)
  const served = await new Probe(node, facts).look()
  const expected = { ...context.sans.expected(node, facts), trusted: clientBundle(context.cas) }
  const problem = objection(served.chain, expected, kubeNode)
  if (problem !== undefined || facts.kubelet.serverTlsBootstrap) return { chain: served.chain, why: problem }
  const { chain } = facts.installed
  const later = shows(served, chain) ? undefined : trustProblem(chain, expected.trusted, expected.now)
  return { chain: served.chain, why: later && `after its next restart, ${later}` }
}

async function judgeFromOutside(
  context: Context,
  spec: NodeSpec,
  steward: CertificateManager,
  kubeNode: KubeNode,
): Promise<Verdict> {
  const chain = await (usesSigner(spec) ? fetchSignerNodeChain : fetchChainDirectly)(context, spec)
  const [leaf] = chain
  const trusted = clientBundle(context.cas)
  const problem = objection(chain, { ...expectedFromOutside(context, spec), trusted }, kubeNode)
  if (problem !== undefined) return { chain, why: problem }
  // As above: this may be a cross-certificate from a rotation that the checkout has not heard of.
  const unknown =
    (usesSigner(spec) || steward.whyStale(context.folder.state.get(spec.name), leaf) !== undefined) &&
    !isSignedByAny(chain, trusted)
  return {
    chain,
    why: unknown ? 'its certificate is from a CA that this folder lacks; is the checkout up to date?' : undefined,
  }
}

function objection(
  chain: Chain,
  { trusted, choice, now }: Expected,
  { addresses, internalIp }: KubeNode,
): string | undefined {
  const [leaf] = chain
  const problem = trustProblem(chain, trusted, now)
  if (problem !== undefined) return problem
  // An address that the settings exclude is taken not to be dialled, unless it is the one that clients try first.
  const wanted = new Set([internalIp, ...choice.names, ...choice.withheld.map(({ name }) => name)])
  const missing = addresses.filter((address) => wanted.has(address) && !leaf.sans.includes(address))
  return missing.length > 0 ? `its certificate lacks ${listed(missing, 5)}` : undefined
}

export function describeFailing({ failing }: Readiness): string {
  const named = failing.map(({ node, why }) => `${node} (${why})`)
  return `${plural(failing.length, 'Node')} would fail verification: ${listed(named, MAX_NAMED)}`
}

export function notReadyError(readiness: Readiness): CertletError {
  const fixes = new Set(readiness.failing.map(({ fix }) => fix))
  const force =
    readiness.passing.length > 0
      ? 'With --force, logs, exec and metrics stop working for such a Node.'
      : 'Even --force needs one Node that passes, to prove the change by.'
  return new CertletError('nodes-not-ready', describeFailing(readiness), [...fixes, force].join(' '))
}

/** Control plane Nodes whose API servers certlet would pass over. */
export function unrecordedControlPlanes(context: Context): string[] {
  const specs = specsByNode(context)
  return [...(context.cluster.api?.nodes.values() ?? [])]
    .filter(({ name, controlPlane }) => controlPlane && specs.get(name)?.role !== 'control-plane')
    .map(({ name }) => name)
}
