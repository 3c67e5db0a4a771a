// Finds the nodes that were not named, from the folder and from the cluster's Nodes.
import { CLUSTER_RECORD, readClusterRecord } from '../../../core/folder/cluster-record.js'
import { entriesForNodes, podEntry, roleOf } from '../../../core/folder/logins.js'
import { hasLogin, noLoginError } from '../../../core/folder/managers.js'
import type { NodeSpec, Role } from '../../../core/folder/model.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { clusterUid, listNodes } from '../../../lib/kube/cluster.js'
import type { KubeNode } from '../../../lib/kube/nodes.js'
import { retryUntil } from '../../../lib/poll.js'
import { printable } from '../../../lib/text.js'
import { isGuestAgent } from '../../../lib/transport/transport.js'
import type { ClusterContext } from './flags.js'
import { learnedLogins } from './learned-login.js'
import type { Member, Unreachable } from './member.js'
import { usableEntries } from './named.js'

/** A node that certlet can log in to. */
export interface Target {
  spec: NodeSpec
  nodeName: string
  /** Only its Node's own word ties this host to `nodeName`. It must pass `requireEarlierLogin` before it is believed. */
  isClaim: boolean
}

/** A node that certlet does not log in to. */
export interface Unseen {
  name: string
  role: Role
  reason: 'not-in-folder' | 'no-login' | 'windows' | 'misnamed'
  error: CertletError
}

export interface Discovery {
  workers: Target[]
  unseen: Unseen[]
  /** Why the Nodes could not be listed. The cluster may then have more nodes than these. */
  apiError: CertletError | undefined
}

/** An API server without etcd's quorum accepts a request, and never answers. */
const FIRST_ANSWER_MS = 4 * SECOND
const POLL_MS = 200

/** Gives `context.cluster` the Nodes, and so lets a rollout wait for pods. Returns why it could not. */
export async function askCluster(context: ClusterContext, client: KubeClient, waitMs: number) {
  if (context.cluster.api) return undefined
  const ask = async () => ({
    uid: await clusterUid(client, { timeoutMs: FIRST_ANSWER_MS }),
    ...(await listNodes(client)),
  })
  const polling = { timeoutMs: waitMs, intervalMs: POLL_MS, signal: context.interrupt }
  const found = await retryUntil(ask, polling).catch(asCertletError)
  if (found instanceof CertletError) return found
  const pinned = readClusterRecord(context.folder.dir)
  if (pinned && pinned.uid !== found.uid) {
    const hint = `Run this outside the folder, or in that cluster's own. If it was rebuilt, delete ${CLUSTER_RECORD}.`
    throw new InputError('other-cluster', "these control planes belong to another cluster than this folder's", hint)
  }
  context.cluster.adopt({ apiEndpoint: '', serviceRanges: [], ...pinned, ...found, client })
  return undefined
}

interface Tried {
  members: readonly Member[]
  unreachable: readonly Unreachable[]
}

/** Accounts for every entry and every Node, but the control planes that have been tried. */
export async function sortNodes(context: ClusterContext, { members, unreachable }: Tried) {
  const { folder, cluster } = context
  const tried = new Set([...members, ...unreachable].map(({ spec }) => spec.name))
  for (const { nodeName } of members) tried.add(nodeName)
  const failedTargets = new Set(unreachable.map(({ spec }) => spec.target))
  const recorded = usableEntries(folder, context.named).map((spec) => ({ spec, node: cluster.node(spec.name) }))
  const recordedNodes = new Set(recorded.map(({ node }) => node))
  const isNew = (node: KubeNode): boolean =>
    !recordedNodes.has(node) &&
    !tried.has(node.name) &&
    !(node.controlPlane && failedTargets.has(node.internalIp ?? ''))
  const unrecorded = [...(cluster.api?.nodes.values() ?? [])].filter(isNew)
  const specOf = await loginsFor(context, unrecorded, failedTargets)
  const found = [
    ...recorded
      .filter(({ spec, node }) => !tried.has(spec.name) && !(node && tried.has(node.name)))
      .map(({ spec, node }) => fromEntry(spec, node)),
    ...unrecorded.map((node) => fromNode(node, specOf(node), folder.exists)),
    ...(cluster.api?.misnamed ?? []).map(misnamed),
  ]
  const targets = found.filter((one) => 'spec' in one)
  return {
    controlPlanes: targets.filter(({ spec }) => spec.role === 'control-plane'),
    workers: targets.filter(({ spec }) => spec.role === 'worker'),
    unseen: found.filter((one) => 'reason' in one),
  }
}

/** Returns a function that gives the entry for a Node that the folder lacks, if certlet knows how to reach it. */
async function loginsFor(
  { named = [], folder, allByPod }: ClusterContext,
  nodes: readonly KubeNode[],
  failedTargets: ReadonlySet<string>,
): Promise<(node: KubeNode) => NodeSpec | undefined> {
  if (allByPod) return podEntry
  const models = named.filter(({ via }) => !isGuestAgent(via))
  const model = models.find(({ target }) => !failedTargets.has(target)) ?? models[0]
  return model ? learnedLogins(model, nodes) : entriesForNodes(folder)
}

function fromEntry(spec: NodeSpec, node: KubeNode | undefined): Target | Unseen {
  const role = roleOf(node)
  if (node?.windows) return onWindows(spec.name)
  if (!hasLogin(spec)) return { name: spec.name, role, reason: 'no-login', error: noLoginError(spec) }
  const nodeName = node?.name ?? spec.name
  // An alias is matched by the Node's own address, and the label is not the folder's word.
  return { spec: { ...spec, role }, nodeName, isClaim: nodeName !== spec.name || role === 'control-plane' }
}

function fromNode(node: KubeNode, spec: NodeSpec | undefined, hasFolder: boolean): Target | Unseen {
  const { name } = node
  const role = roleOf(node)
  if (node.windows) return onWindows(name)
  if (spec) return { spec: { ...spec, role }, nodeName: name, isClaim: true }
  const [cause, hint] = hasFolder
    ? ['the folder lacks this Node', 'Add it with certlet node import --from-cluster, or pass --control-plane.']
    : ["its guest agent's target is unknown", 'Record it in a cluster folder, with certlet node bootstrap NAME.']
  return { name, role, reason: 'not-in-folder', error: new CertletError('not-in-folder', cause, hint) }
}

function onWindows(name: string): Unseen {
  const error = new CertletError('windows', 'it runs Windows', "Check its kubelet's certificates by hand.")
  return { name, role: 'worker', reason: 'windows', error }
}

function misnamed(name: string): Unseen {
  const hint = "Check its kubelet's certificates by hand, or join it under a host name."
  const error = new CertletError('misnamed', 'its name is not a host name', hint)
  return { name: printable(name), role: 'worker', reason: 'misnamed', error }
}
