import { asksSigner } from '../../cluster/managers.js'
import type { NodeSpec } from '../../cluster/model.js'
import { asCertletError, CertletError, messageOf } from '../../errors.js'
import type { KubeNode } from '../../kube/nodes.js'
import { clientBundle, refuseForeignCa } from '../../node/ca-files.js'
import type { Expected } from '../../node/health.js'
import { shows } from '../../node/pair-change.js'
import { Probe } from '../../node/probe.js'
import type { RemoteNode } from '../../node/remote-node.js'
import { inParallel } from '../../rollout/limits.js'
import { listed, plural } from '../../text.js'
import type { Certificate, Chain } from '../../x509/certificate.js'
import { trustProblem } from '../../x509/verify.js'
import type { ClusterView } from '../kubernetes.js'
import { lookFromOutside } from '../managed/look.js'
import { lookAtSigned, strangers } from '../managed/signed.js'
import { expectedFromOutside } from '../managed/status.js'
import { remedyOf, type Steward, stewardOf } from '../managed/steward.js'
import { LANES, type Run } from '../run.js'
import { isSignedByAny, readClusterCas, WITH_CLUSTER_CA } from './cluster-ca.js'
import { accepts } from './verifiers.js'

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

export async function checkKubelets(run: Run, view: ClusterView, allowed = OWN_CAS_ONLY): Promise<Readiness> {
  const { progress } = run.options
  const specs = specsByNode(run)
  const passing: Expiry[] = []
  const onOtherCas: Readiness['onOtherCas'] = []
  const failing = view.misnamed.map((node) => ({ node, why: 'no certificate can hold its name', fix: UNSERVED }))
  const others = new Map((await strangers(run)).map((spec) => [spec.name, spec]))
  let clusterCas: Promise<Certificate[]> | undefined
  progress.begin(view.nodes.size)
  const found = await inParallel([...view.nodes.values()], LANES, async (kubeNode) => {
    const node = kubeNode.name
    const spec = specs.get(node) ?? others.get(node)
    if (kubeNode.windows) return { node, why: 'it runs Windows', fix: UNSERVED }
    if (!spec) return { node, why: 'it is not in certlet.yaml', fix: IMPORT }
    const steward = stewardOf(spec)
    try {
      const { chain, why } = await (steward
        ? judgeFromOutside(run, spec, steward, kubeNode)
        : run.visit(spec, (remote) => judge(run, remote, kubeNode, allowed)))
      // Its names are not judged: certs rotate, which would mend them, waits for the clients.
      if (why !== undefined && !accepts(clientBundle(run.cas), chain) && accepts(allowed.otherCas, chain)) {
        onOtherCas.push({ node, chain })
        return { node, notAfter: chain[0].notAfter }
      }
      if (why === undefined) return { node, notAfter: chain[0].notAfter }
      clusterCas ??= readClusterCas(view.client)
      if (isSignedByAny(chain, await clusterCas) && !isSignedByAny(chain, clientBundle(run.cas)))
        return {
          node,
          why: "the cluster's CA signed its certificate",
          fix: `${CLUSTER_CA} Otherwise: ${fixOf(run, spec)}`,
        }
      return { node, why, fix: fixOf(run, spec) }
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

function fixOf({ folder }: Run, spec: NodeSpec): string {
  if (!folder.find(spec.name)) return IMPORT
  const steward = stewardOf(spec)
  return steward ? `Give it a certificate, ${remedyOf(steward, folder.memory.get(spec.name))}.` : ROTATE
}

function specsByNode(run: Run): Map<string | undefined, NodeSpec> {
  return new Map(run.folder.nodes.map((spec) => [run.kubeNode(spec.name)?.name, spec]))
}

/** What a kubelet serves, and what is wrong with that. */
interface Verdict {
  chain: Chain
  why: string | undefined
}

async function judge(run: Run, node: RemoteNode, kubeNode: KubeNode, { replaceCa }: Allowance): Promise<Verdict> {
  const facts = await node.inspect()
  // From a checkout older than a CA rotation, every kubelet would pass by its cross-certificate.
  if (!replaceCa) refuseForeignCa(facts.ca, run.cas)
  const served = await new Probe(node, facts).look()
  const expected = { ...run.expected(node, facts), trusted: clientBundle(run.cas) }
  const problem = objection(served.chain, expected, kubeNode)
  if (problem !== undefined || facts.kubelet.serverTlsBootstrap) return { chain: served.chain, why: problem }
  const { chain } = facts.installed
  const later = shows(served, chain) ? undefined : trustProblem(chain, expected.trusted, expected.now)
  return { chain: served.chain, why: later && `after its next restart, ${later}` }
}

async function judgeFromOutside(run: Run, spec: NodeSpec, steward: Steward, kubeNode: KubeNode): Promise<Verdict> {
  const chain = await (asksSigner(spec) ? lookAtSigned : lookFromOutside)(run, spec)
  const [leaf] = chain
  const trusted = clientBundle(run.cas)
  const problem = objection(chain, { ...expectedFromOutside(run, spec), trusted }, kubeNode)
  if (problem !== undefined) return { chain, why: problem }
  // As above: this may be a cross-certificate from a rotation that the checkout has not heard of.
  const unknown =
    (asksSigner(spec) || steward.staleness(run.folder.memory.get(spec.name), leaf) !== undefined) &&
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

export function notReady(readiness: Readiness): CertletError {
  const fixes = new Set(readiness.failing.map(({ fix }) => fix))
  const force =
    readiness.passing.length > 0
      ? 'With --force, logs, exec and metrics stop working for such a Node.'
      : 'Even --force needs one Node that passes, to prove the change by.'
  return new CertletError('nodes-not-ready', describeFailing(readiness), [...fixes, force].join(' '))
}

/** Control plane Nodes whose API servers certlet would pass over. */
export function unrecordedControlPlanes(run: Run): string[] {
  const specs = specsByNode(run)
  return [...(run.cluster?.nodes.values() ?? [])]
    .filter(({ name, controlPlane }) => controlPlane && specs.get(name)?.role !== 'control-plane')
    .map(({ name }) => name)
}
