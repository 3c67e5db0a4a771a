// The status for programs: JSON and CSV.
import { errorJson } from '../../../core/cli/results.js'
import { toCsv } from '../../../lib/csv.js'
import { clusterRotationStatus } from '../ca/status.js'
import { type ClusterStatus, type StatusRow, withEachCaOnce } from './report.js'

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

export function clusterStatusJson(status: ClusterStatus): object {
  const { rows, unseen, clusterError, warnings, caRotation, accessFlags } = status
  return {
    certificates: withEachCaOnce(rows).map(rowJson),
    unseen: unseen.map(({ name, reason, error }) => ({ name, reason, error: errorJson(error, name) })),
    clusterError: clusterError?.message ?? null,
    warnings,
    caRotation: caRotation ? clusterRotationStatus(caRotation, accessFlags) : null,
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
