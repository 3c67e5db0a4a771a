// The status for Prometheus. The names differ from those of `certs status`, so that one collector can read both files.
import { epochSeconds, openMetrics } from '../../../core/cli/metrics.js'
import { printable } from '../../../lib/text.js'
import { type ClusterStatus, caKeyOf, endOf, type StatusRow, withEachKeyOnce } from './report.js'

/** A row without its certificates, which would take too much memory to keep for thousands of nodes. */
export interface Sample extends Pick<StatusRow, 'node' | 'name' | 'kind' | 'path' | 'status' | 'cause'> {
  end: Date | undefined
  okUntil: Date | undefined
  /** Set for a CA; see `caKeyOf`. */
  caKey: string | undefined
}

export interface Samples {
  /** Each node's by expiry. */
  samples: readonly Sample[]
  unseen: readonly { name: string; reason: string }[]
  areNodesListed: boolean
  checkedAt: Date
  caRotation: ClusterStatus['caRotation']
}

const LABELS = ['node', 'name', 'kind', 'path']

export function sampleOf(row: StatusRow): Sample {
  const { node, name, kind, status, cause, okUntil } = row
  // Pods share one series, since there may be thousands.
  const path = kind === 'pod' ? '' : row.path
  return { node, name, kind, path, status, cause, okUntil, end: endOf(row), caKey: caKeyOf(row) }
}

export function clusterStatusMetrics({ rows, unseen, clusterError, caRotation }: ClusterStatus): Promise<string> {
  return clusterMetrics({
    samples: rows.map(sampleOf),
    unseen,
    areNodesListed: !clusterError,
    checkedAt: new Date(),
    caRotation,
  })
}

export async function clusterMetrics({
  samples,
  unseen,
  areNodesListed,
  checkedAt,
  caRotation,
}: Samples): Promise<string> {
  const { gauge, text } = await openMetrics('certlet_cluster')
  const expiryHelp = 'When the certificate on disk or the one in use expires, whichever is first.'
  const expiry = gauge('certificate_expiry_timestamp_seconds', expiryHelp, ...LABELS)
  const state = gauge('certificate_status', "Always 1; the label holds the certificate's status.", ...LABELS, 'status')
  // Backwards, so that of several certificates in one file the first to expire is kept.
  for (const { node, name, kind, path, end, status } of withEachKeyOnce(samples, ({ caKey }) => caKey).toReversed()) {
    const labels = { node: printable(node), name: printable(name), kind, path: printable(path) }
    if (end) expiry.set(labels, epochSeconds(end))
    state.set({ ...labels, status }, 1)
  }
  const gaps = gauge('node_unseen', 'Always 1, for a node whose certificates were not read.', 'node', 'reason')
  for (const { name, reason } of unseen) gaps.set({ node: printable(name), reason }, 1)
  const rotation = gauge('ca_rotation_start_timestamp_seconds', 'When the CA rotation under way began.', 'stage')
  if (caRotation) rotation.set({ stage: caRotation.stage }, epochSeconds(new Date(caRotation.began)))
  gauge('nodes_listed', '0 if the API could not be asked for its Nodes.').set(Number(areNodesListed))
  gauge('check_complete', '1 if nothing went unseen, else 0.').set(Number(areNodesListed && unseen.length === 0))
  gauge('last_check_timestamp_seconds', 'When this status was taken.').set(epochSeconds(checkedAt))
  return text()
}
