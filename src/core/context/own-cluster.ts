// Which cluster a folder's commands talk to. The shell's kubeconfig may point at any cluster, so it is checked.

import { asCertletError, CertletError, codeOf, InputError } from '../../lib/errors.js'
import { kubeconfigPaths } from '../../lib/kube/locate.js'
import { quoted } from '../../lib/text.js'
import { matchesKey, parseCertificates } from '../../lib/x509/certificate.js'
import { readClusterRecord } from '../folder/cluster-record.js'
import type { ClusterFolder } from '../folder/folder.js'
import { hasLogin } from '../folder/managers.js'
import type { NodeSpec } from '../folder/model.js'
import { type Membership, readMembership } from '../node/membership.js'
import type { Progress } from '../rollout/result.js'
import {
  type ClusterApi,
  isNamed,
  type KubeOptions,
  openClusterApi,
  openClusterApiBriefly,
  pinCluster,
} from './cluster-api.js'
import type { NodeConnections } from './node-connections.js'

/** What it takes to ask a recorded node which cluster it is in. */
export interface ClusterProver {
  readonly folder: ClusterFolder
  readonly connections: NodeConnections
  readonly progress: Progress
  readonly dryRun: boolean
}

/** Each node that is down costs a timeout. */
const MAX_ASKED = 3
const NAME_IT = 'Name the cluster with --kubeconfig or --context.'

/** The cluster that a flag names, that the folder is pinned to, or that a recorded node is shown to be in. */
export async function openOwnCluster(
  prover: ClusterProver,
  options: KubeOptions,
  view = openClusterApi,
): Promise<ClusterApi> {
  const open = (): Promise<ClusterApi> => view(prover.folder, options)
  if (isNamed(options) || readClusterRecord(prover.folder.dir)) return open()
  const proven = await prove(prover, options, open)
  if (prover.dryRun) return proven
  await pinCluster(prover.folder, proven).catch((error: unknown) => {
    proven.close()
    throw error
  })
  return proven
}

/** For jobs that must also work with no kubeconfig, or with the API dead. An error says why the API could not be used. */
export async function openOwnClusterIfAny(
  prover: ClusterProver,
  options: KubeOptions,
): Promise<ClusterApi | CertletError | undefined> {
  const named = isNamed(options)
  if (!named && kubeconfigPaths(undefined).length === 0) return undefined
  const isKnown = named || readClusterRecord(prover.folder.dir) !== undefined
  try {
    return await openOwnCluster(prover, options, openClusterApiBriefly)
  } catch (error) {
    if (!(error instanceof InputError)) return asCertletError(error)
    if (!isKnown) return undefined
    if (named || codeOf(error) === 'other-cluster') throw error
    return error
  }
}

/** The API is not contacted until a node has shown its CA, since a login there may open a browser. */
async function prove(
  prover: ClusterProver,
  options: KubeOptions,
  open: () => Promise<ClusterApi>,
): Promise<ClusterApi> {
  const { loadKubeconfig } = await import('../../lib/kube/kubeconfig.js')
  const { context, tls } = await loadKubeconfig(options)
  const subject = `context ${quoted(context)}`
  const cas = parseCertificates(tls.ca ?? '')
  let view: ClusterApi | undefined
  let whyUnproven = cas.length === 0 ? 'it names no CA' : 'the folder has no node that certlet logs in to'
  for (const spec of cas.length === 0 ? [] : likeliestMembers(prover)) {
    const member = await prover.connections.use(spec, readMembership).catch(asCertletError)
    prover.progress.finish(spec.name)
    if (member instanceof CertletError) whyUnproven = `${spec.name}: ${member.message}`
    else if (member.clusterCas.length === 0) whyUnproven = `${spec.name} has not joined a cluster`
    else if (!member.clusterCas.some((own) => cas.some(({ publicKey }) => matchesKey(own, publicKey)))) {
      view?.close()
      throw new InputError(
        'other-cluster',
        `${subject} has another CA than the cluster that ${spec.name} is in`,
        NAME_IT,
      )
    } else {
      view ??= await open()
      if (hasNodeOf(view, spec, member)) return view
      whyUnproven = `${spec.name} is not one of its Nodes`
    }
  }
  view?.close()
  throw new InputError(
    'other-cluster',
    `nothing shows that ${subject} is this folder's cluster: ${whyUnproven}`,
    NAME_IT,
  )
}

function likeliestMembers({ folder }: ClusterProver): NodeSpec[] {
  const rank = ({ name, role }: NodeSpec): number =>
    (folder.state.get(name).pin === undefined ? 2 : 0) + (role === 'control-plane' ? 0 : 1)
  return folder.nodes
    .filter(hasLogin)
    .map((spec) => ({ spec, rank: rank(spec) }))
    .sort((a, b) => a.rank - b.rank)
    .slice(0, MAX_ASKED)
    .map(({ spec }) => spec)
}

/** Clusters can share a CA and their nodes' names, but not a running machine. */
function hasNodeOf({ nodes }: ClusterApi, { name }: NodeSpec, { bootId }: Membership): boolean {
  return bootId === undefined ? nodes.has(name) : [...nodes.values()].some((node) => node.bootId === bootId)
}
