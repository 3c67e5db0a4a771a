import type { CertletError } from '../../../lib/errors.js'
import type { Unseen } from '../access/discover.js'
import type { PkiRow } from '../inventory/rows.js'

/**
 * One certificate in one place. Beside kubeadm's there is the operator's `kubeconfig`, whose `node` is empty, and any
 * `other` file under /etc/kubernetes.
 */
export interface StatusRow extends Omit<PkiRow, 'kind'> {
  kind: PkiRow['kind'] | 'kubeconfig' | 'other'
}

/** A node whose certificates could not be read. */
export interface UnseenNode {
  name: string
  reason: Unseen['reason'] | 'unreachable'
  error: CertletError
}

/** What a suggested command depends on. */
export interface RemedyContext {
  /** The flags by which this run reached the cluster, each after a space. */
  accessFlags: string
  /** The user of `admin.conf`, whom `cluster kubeconfig` takes by default. */
  adminUser: string | undefined
  /** For the commands that work on a cluster folder. */
  dirFlag: string
  /** For `node import`: the login that worked on a control plane. */
  loginFlags: string
  hasFolder: boolean
}

export interface ClusterStatus extends RemedyContext {
  /** By expiry. A CA is here once for each node that holds it; see `withEachCaOnce`. */
  rows: StatusRow[]
  /** Old copies under /etc/kubernetes, which nothing reads. */
  backups: StatusRow[]
  unseen: UnseenNode[]
  /** Why the Nodes could not be listed, if the choice of nodes depends on that. */
  clusterError: CertletError | undefined
  /** What would stand in the way of a renewal. */
  warnings: string[]
}

export const isComplete = ({ unseen, clusterError }: ClusterStatus): boolean => unseen.length === 0 && !clusterError

/** The end of what is on disk or of what the process holds, whichever comes first. Undefined if that is not known. */
export function endOf({ certificate, inUse, status }: StatusRow): Date | undefined {
  // No handshake shows the login that a process read at its start. It may end long before the file's.
  if (status === 'stale' && !inUse) return undefined
  if (certificate && inUse) return new Date(Math.min(+inUse.notAfter, +certificate.notAfter))
  return (certificate ?? inUse)?.notAfter
}

/** What has no date comes first, since it may end at any time. */
export const byExpiry = (a: StatusRow, b: StatusRow): number => Number(endOf(a) ?? 0) - Number(endOf(b) ?? 0)

/** The same for copies of a CA that have one status. Undefined for any other certificate. */
export const caKeyOf = ({ name, certificate, status }: StatusRow): string | undefined =>
  certificate?.isCa ? `${name} ${certificate.fingerprint} ${status}` : undefined

/** Keeps the first item with each key, and all that have none. */
export function withEachKeyOnce<T>(items: readonly T[], keyOf: (item: T) => string | undefined): T[] {
  const seen = new Set<string>()
  return items.filter((item) => {
    const key = keyOf(item)
    return key === undefined || (!seen.has(key) && seen.add(key))
  })
}

/** Of the copies of a CA, keeps the first for each status. */
export const withEachCaOnce = (rows: readonly StatusRow[]): StatusRow[] => withEachKeyOnce(rows, caKeyOf)
