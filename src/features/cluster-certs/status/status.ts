import { selectsAll } from '../../../core/rollout/coverage.js'
import { mapNodes } from '../../../core/rollout/each-node.js'
import { loginCircuitBreaker } from '../../../core/rollout/login-circuit-breaker.js'
import type { Selection } from '../../../core/rollout/select.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { day, quoted } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { identityOf, NODES_GROUP } from '../../../lib/x509/subject.js'
import { type ControlPlanes, openControlPlanes } from '../access/control-planes.js'
import type { Target } from '../access/discover.js'
import type { ClusterContext } from '../access/flags.js'
import type { Member, Unreachable } from '../access/member.js'
import { leftOutWarnings, selectTargets, whyIncomplete } from '../access/select.js'
import { inspectPki } from '../inventory/inspect.js'
import { nodeOfLogin } from '../issue/earlier-key.js'
import { caCertificatesOf, caOf, leafOf } from '../lookup.js'
import type { NodePki } from '../model.js'
import { caRemedyContextOf } from './ca-remedy.js'
import { type CaState, caStateOf, unfinishedExtensionsOf } from './ca-state.js'
import { judgeOtherFile, nodeRows } from './node-rows.js'
import {
  judgePods,
  markCrossCertificate,
  needsCrossCertificate,
  readOldPods,
  unfinishedExtensionRow,
  withoutCrossCertificate,
} from './old-clients.js'
import { isBackup, readOtherFiles } from './other-files.js'
import { ownKubeconfigRows } from './own-kubeconfig.js'
import { remedyContextOf } from './remedy.js'
import { byExpiry, type ClusterStatus, type StatusRow, type UnseenNode } from './report.js'

/** What was read of one node, and why that is not all. */
interface NodeReading {
  name: string
  rows: StatusRow[]
  error?: CertletError
}

/** The login worked, and the host is no control plane of kubeadm's. */
export const isOtherKindOfHost = ({ code }: CertletError): boolean =>
  code === 'not-kubeadm' || code === 'not-a-control-plane'

export async function clusterStatus(context: ClusterContext, selection: Selection): Promise<ClusterStatus> {
  const controlPlanes = await openControlPlanes(context, { lock: false })
  try {
    return await readClusterStatus(context, controlPlanes, selection)
  } finally {
    await controlPlanes.close()
  }
}

/** The one inventory of `cluster status` and `doctor`. It changes nothing, and works with the API down. */
export async function readClusterStatus(
  context: ClusterContext,
  controlPlanes: ControlPlanes,
  selection: Selection,
): Promise<ClusterStatus> {
  const discovery = await controlPlanes.discover()
  const targets = selectTargets(controlPlanes, discovery, selection)
  const { members, api } = controlPlanes
  const cas = caStateOf(members)
  const ca = members[0] && caOf(members[0].pki, 'ca')
  const isWhole = selectsAll(selection)
  const own = ca && isWhole ? await ownKubeconfigRows(context.kube, ca, new Date(), cas.target) : []
  const lacking = withoutCrossCertificate(targets.members, cas)
  // The pods are listed while the nodes are read. This never rejects.
  const listingPods = isWhole || lacking.length > 0 ? readOldPods(api, cas, discovery.apiError) : []
  const found = await Promise.all([
    ...targets.members.map((member) => readMember(member, cas)),
    ...targets.unreachable.map((host) => readUnusable(context, host)),
    readWorkers(context, targets.workers, cas),
  ])
  const readings = found.flat()
  const pods = await listingPods
  const failing = needsCrossCertificate(cas, pods) ? lacking : []
  const ofPods = judgePods(isWhole ? pods : [], new Date())
  const rows = [
    ...readings.flatMap((reading) => reading.rows).map((row) => markCrossCertificate(row, failing)),
    ...own,
    ...ofPods.rows,
    ...unfinishedExtensionsOf(cas).map(unfinishedExtensionRow),
  ].sort(byExpiry)
  return {
    ...remedyContextOf(context, members),
    ...caRemedyContextOf(members, cas),
    rows: rows.filter((row) => !isBackup(row)),
    backups: rows.filter(isBackup),
    unseen: [...readings.flatMap(asUnseen), ...targets.unseen],
    clusterError: whyIncomplete(discovery, selection),
    warnings: [
      ...targets.members.flatMap(warningsOf),
      ...rows.flatMap(notANodeWarning),
      ...ofPods.warnings,
      ...leftOutWarnings(context.named ?? [], members, selection),
    ],
  }
}

const asUnseen = ({ name, error }: NodeReading): UnseenNode[] => (error ? [{ name, reason: 'unreachable', error }] : [])

async function readMember({ spec: { name }, node, pki }: Member, { targets }: CaState): Promise<NodeReading> {
  const now = new Date()
  const rows = nodeRows(name, pki, targets, now)
  const others = await readOtherFiles(node, rows, name, now).catch(asCertletError)
  if (others instanceof CertletError) return { name, rows, error: others }
  return { name, rows: [...rows, ...others.flatMap((row) => judgeOtherFile(row, rows, targets))] }
}

async function readUnusable({ connections }: ClusterContext, { spec, error }: Unreachable): Promise<NodeReading> {
  const { name } = spec
  if (!isOtherKindOfHost(error)) return { name, rows: [], error }
  return connections
    .use(spec, async (node) => ({ name, rows: await readOtherFiles(node, [], name, new Date()), error }))
    .catch((failure: unknown) => ({ name, rows: [], error: asCertletError(failure) }))
}

function readWorkers(context: ClusterContext, workers: readonly Target[], { known, targets }: CaState) {
  const unlessLoginsFail = loginCircuitBreaker()
  const named = workers.map((target) => ({ ...target, name: target.spec.name }))
  return mapNodes(context.progress, named, async ({ name, spec, nodeName, isClaim }): Promise<NodeReading> => {
    const inspect = () => context.connections.use(spec, (node) => inspectPki(node, 'worker'))
    const pki = await unlessLoginsFail(inspect).catch(asCertletError)
    if (pki instanceof CertletError) return { name, rows: [], error: pki }
    const isNode = isClaim || context.cluster.node(name) !== undefined
    const cause = whyOtherCluster(pki, known) ?? (isNode ? whyOtherNode(pki, nodeName) : undefined)
    if (cause === undefined) return { name, rows: nodeRows(name, pki, targets, new Date()) }
    return { name, rows: [], error: new CertletError('wrong-host', cause, 'Check that its address is right.') }
  })
}

function whyOtherCluster(pki: NodePki, clusterCas: readonly Certificate[]): string | undefined {
  const trusted = caCertificatesOf(pki, 'ca')
  if (clusterCas.length === 0 || trusted.length === 0) return undefined
  return sharesCa(trusted, clusterCas) ? undefined : "its kubelet trusts another cluster's CA"
}

/**
 * Keeps another machine's certificates from standing in for this Node's. Nothing is granted here, so the name in the
 * signed login is enough, without the challenge that a renewal sets. A login that is not signed gets a bad status.
 */
function whyOtherNode(pki: NodePki, nodeName: string): string | undefined {
  const login = leafOf(pki, 'kubelet.conf')
  if (!login) return "it holds no kubelet's login"
  const owner = nodeOfLogin(login, caCertificatesOf(pki, 'ca'))
  return owner === undefined || owner === nodeName ? undefined : `its kubelet logs in as ${quoted(owner)}`
}

/** A repair by hand often copies admin.conf, and so makes the kubelet an administrator. */
function notANodeWarning({ node, kind, name, certificate }: StatusRow): string[] {
  if (kind !== 'leaf' || name !== 'kubelet.conf' || !certificate) return []
  const { user, groups } = identityOf(certificate)
  if (groups.includes(NODES_GROUP)) return []
  const next = 'If kubelet.conf is a copy of admin.conf, certlet cluster renew replaces that login, or says how to.'
  return [`${node}: its kubelet logs in as ${quoted(user)}, which is not a Node. ${next}`]
}

function warningsOf({ spec: { name }, pki, unfinishedSince }: Member): string[] {
  const faults = pki.faults.map(({ message, hint }) => `${name}: ${message}. ${hint}`)
  if (!unfinishedSince) return faults
  return [...faults, `${name}: a renewal of ${day(unfinishedSince)} has not finished. Run it again with --resume.`]
}
