// The status for programs: JSON, CSV and Prometheus.
import { epochSeconds, openMetrics } from '../../../core/cli/metrics.js'
import { errorJson } from '../../../core/cli/results.js'
import { toCsv } from '../../../lib/csv.js'
import { printable } from '../../../lib/text.js'
import { type ClusterStatus, endOf, isComplete, type StatusRow, withEachCaOnce } from './report.js'

const CSV_COLUMNS = [
  'node',
  'name',
  'path',
  'subject',
  'issuer',
  'serial',
  'sans',
  'notAfter',
  'status',
  'detail',
] as const
const LABELS = ['node', 'name', 'kind', 'path']

function rowJson({ node, name, kind, path, certificate, inUse, status, detail }: StatusRow) {
  return {
    node: node || null,
    name,
    kind,
    path: path || null,
    subject: certificate?.subject ?? null,
    issuer: certificate?.issuer ?? null,
    serial: certificate?.serial ?? null,
    sans: certificate?.sans ?? [],
    notAfter: certificate?.notAfter.toISOString() ?? null,
    status,
    detail: detail ?? null,
    inUse: inUse ? { serial: inUse.serial, notAfter: inUse.notAfter.toISOString() } : null,
  }
}

export function clusterStatusJson({ rows, unseen, clusterError, warnings }: ClusterStatus): object {
  return {
    certificates: withEachCaOnce(rows).map(rowJson),
    unseen: unseen.map(({ name, reason, error }) => ({ name, reason, error: errorJson(error, name) })),
    clusterError: clusterError?.message ?? null,
    warnings,
  }
}

/** What went unseen has a row too, since the file is read without the exit status. */
export function clusterStatusCsv({ rows, unseen, clusterError }: ClusterStatus): string {
  const gaps = [...unseen, ...(clusterError ? [{ name: '', error: clusterError }] : [])]
  const records: Partial<ReturnType<typeof rowJson>>[] = [
    ...withEachCaOnce(rows).map(rowJson),
    ...gaps.map(({ name, error }) => ({ node: name, status: 'unchecked' as const, detail: error.message })),
  ]
  const cells = records.map((record) => CSV_COLUMNS.map((column) => [record[column] ?? ''].flat().join(' ')))
  return toCsv([CSV_COLUMNS, ...cells])
}

/** The names differ from those of `certs status`, so that one collector can read both files. */
export async function clusterStatusMetrics(report: ClusterStatus): Promise<string> {
  const { gauge, text } = await openMetrics('certlet_cluster')
  const expiryHelp = 'When the certificate on disk or the one in use expires, whichever is first.'
  const expiry = gauge('certificate_expiry_timestamp_seconds', expiryHelp, ...LABELS)
  const state = gauge('certificate_status', "Always 1; the label holds the certificate's status.", ...LABELS, 'status')
  // Backwards, so that of several certificates in one file the first to expire is kept.
  for (const row of withEachCaOnce(report.rows).toReversed()) {
    const labels = { node: printable(row.node), name: printable(row.name), kind: row.kind, path: printable(row.path) }
    const end = endOf(row)
    if (end) expiry.set(labels, epochSeconds(end))
    state.set({ ...labels, status: row.status }, 1)
  }
  const unseen = gauge('node_unseen', 'Always 1, for a node whose certificates were not read.', 'node', 'reason')
  for (const { name, reason } of report.unseen) unseen.set({ node: printable(name), reason }, 1)
  gauge('nodes_listed', '0 if the API could not be asked for its Nodes.').set(Number(!report.clusterError))
  gauge('check_complete', '1 if nothing went unseen, else 0.').set(Number(isComplete(report)))
  gauge('last_check_timestamp_seconds', 'When this status was taken.').set(epochSeconds(new Date()))
  return text()
}
