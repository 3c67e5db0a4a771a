import type { CertletError } from '../../../lib/errors.js'
import type { Unseen } from '../access/discover.js'
import type { CaChange, ClusterRotation } from '../ca/record.js'
import type { PkiRow } from '../inventory/rows.js'

/**
 * One certificate in one place. Beside kubeadm's there is the operator's `kubeconfig`, any `other` file under
 * /etc/kubernetes, a `ca-copy` that has missed a change of CAs, and a `pod` from before one, whose `path` is its name.
 * `node` is empty for what is on no node.
 */
export interface StatusRow extends Omit<PkiRow, 'kind'> {
  kind: PkiRow['kind'] | 'kubeconfig' | 'other' | 'ca-copy' | 'pod'
  /** Set where the kind and the status do not tell the remedy. */
  cause?: 'outdated-copy' | 'retired-issuer' | 'cross-certificate' | 'csr-signer' | 'old-pod' | 'missing'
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
  caRotation?: ClusterRotation | undefined
  unfinishedExtensions?: CaChange[]
  /** The fingerprints of the CAs that certlet can extend. */
  extendableCas?: string[]
}

export interface ClusterStatus extends RemedyContext {
  /** By expiry. A CA is here once for each node that holds it; see `withEachCaOnce`. */
  rows: StatusRow[]
  /** Old copies under /etc/kubernetes, which nothing reads. */
  backups: StatusRow[]
  unseen: UnseenNode[]
  /** Why the Nodes could not be listed, if the choice of nodes depends on that. */
  clusterError: CertletError | undefined
  /** What is no failure, but would stand in the way of a renewal, or is left over from a rotation. */
  warnings: string[]
}

export const isComplete = ({ unseen, clusterError }: ClusterStatus): boolean => unseen.length === 0 && !clusterError

/** A rotation rests only in `overlap`. In any other stage it is running, or was interrupted. */
export function isAllOk(status: ClusterStatus): boolean {
  const isAtRest = !status.caRotation || status.caRotation.stage === 'overlap'
  return isAtRest && isComplete(status) && status.rows.every((row) => row.status === 'ok')
}

/** The end of what is on disk or of what the process holds, whichever comes first. Undefined if that is not known. */
export function endOf({ certificate, inUse, status }: StatusRow): Date | undefined {
  // No handshake shows the login that a process read at its start. It may end long before the file's.
  if (status === 'stale' && !inUse) return undefined
  if (certificate && inUse) return new Date(Math.min(+inUse.notAfter, +certificate.notAfter))
  return (certificate ?? inUse)?.notAfter
}

/** What has no date comes first, since it may end at any time. */
export const byExpiry = (a: StatusRow, b: StatusRow): number => Number(endOf(a) ?? 0) - Number(endOf(b) ?? 0)

/** The same for copies of a CA that have one status. Undefined for any other row, and where each needs its own repair. */
export const caKeyOf = ({ name, certificate, status, cause }: StatusRow): string | undefined =>
  certificate?.isCa && !cause ? `${name} ${certificate.fingerprint} ${status}` : undefined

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
