// What would stop working if the cluster no longer trusted some of its CAs.
import { hintFor } from '../../../core/cli/results.js'
import { groupBy, namesOf } from '../../../lib/collections.js'
import { listed } from '../../../lib/text.js'
import { sharesCa } from '../../../lib/x509/ca-identity.js'
import { type Certificate, isSignedByAny } from '../../../lib/x509/certificate.js'
import type { ControlPlanes } from '../access/control-planes.js'
import type { ClusterContext } from '../access/flags.js'
import { caStateOf } from './ca-state.js'
import { renewCommand, updateCommand } from './remedy.js'
import type { ClusterStatus, StatusRow } from './report.js'
import { readClusterStatus } from './status.js'

const FROM_DROPPED = 'from the CA that is to be dropped'

export interface Dependent {
  /** A node, or a file. */
  name: string
  /** Reads on from the name, as in "n2 was not read". */
  reason: string
  /** A command, or a short instruction. */
  remedy: string
}

/** Reads every node. One that cannot be read counts, since nothing shows that it has left `cas`. */
export async function dependentsOf(
  context: ClusterContext,
  controlPlanes: ControlPlanes,
  cas: readonly Certificate[],
): Promise<Dependent[]> {
  const status = await readClusterStatus(context, controlPlanes, { names: [] })
  // Workers know no other CA than the kubernetes one.
  const concernsWorkers = sharesCa(cas, caStateOf(controlPlanes.members).known)
  const unreachable = controlPlanes.unreachable.map(({ spec }) => spec.name)
  const unseen = status.unseen.filter(({ name }) => concernsWorkers || unreachable.includes(name))
  return dependentsIn({ ...status, unseen }, cas)
}

export function dependentsIn(status: ClusterStatus, cas: readonly Certificate[]): Dependent[] {
  const signed = status.rows.filter((row) => isSignedByOneOf(row, cas))
  const leaves = signed.filter(({ kind }) => kind === 'leaf')
  return [
    ...unseenDependents(status),
    ...[...groupBy(leaves, ({ node }) => node)].map(([node, rows]) => ({
      name: node,
      reason: `still has ${listed(namesOf(rows), 3)} ${FROM_DROPPED}`,
      remedy: renewCommand(status, { names: [node] }),
    })),
    ...signed.flatMap((row) => fileDependent(row, status)),
  ]
}

/** An expired certificate has stopped working already. */
const isSignedByOneOf = ({ certificate, inUse, status }: StatusRow, cas: readonly Certificate[]): boolean =>
  status !== 'expired' && [certificate, inUse].some((one) => one && !one.isCa && isSignedByAny([one], cas))

function unseenDependents({ unseen, clusterError }: ClusterStatus): Dependent[] {
  const nodes = unseen.map(({ name, error }) => {
    return { name, reason: `was not read: ${error.message}`, remedy: hintFor(error, name) }
  })
  if (!clusterError) return nodes
  const reason = `may have more nodes: ${clusterError.message}`
  return [{ name: 'the cluster', reason, remedy: clusterError.hint }, ...nodes]
}

function fileDependent({ kind, node, path, certificate }: StatusRow, status: ClusterStatus): Dependent[] {
  if (kind === 'kubeconfig' && certificate)
    return [{ name: path, reason: `has a login ${FROM_DROPPED}`, remedy: updateCommand(path, certificate, status) }]
  if (kind !== 'other') return []
  const remedy = 'replace it with the tool that made it, or delete it if nothing reads it'
  return [{ name: `${node}:${path}`, reason: `has a certificate ${FROM_DROPPED}`, remedy }]
}
