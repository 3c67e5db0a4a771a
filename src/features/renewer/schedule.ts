// Decides when the renewer reads a node, and whether it renews one. Times are milliseconds since 1970.
import { DAY, HOUR, MINUTE, SECOND } from '../../lib/duration.js'
import type { Sample } from '../cluster-certs/index.js'

/** What the renewer knows of a node that it can reach. */
export interface KnownNode {
  name: string
  controlPlane: boolean
  /** From the last read that succeeded. */
  samples: readonly Sample[]
  /** When a read last began, whether or not it succeeded. */
  readAt: number | undefined
  /** Reads in a row that failed, or showed a certificate in need of attention. */
  badReads: number
  /** Renewals in a row that did not leave it well. */
  attempts: number
  attemptedAt: number
  /** A renewal began and did not succeed, so it may have left a transaction. */
  isUnfinished: boolean
  /** For a control plane: when its static pods or its API server's certificate were last seen to change. */
  changedAt: number
}

export interface Run {
  at: number
  names: string[]
}

const CONTROL_PLANE_INTERVAL_MS = DAY
/** To notice the end of a CA rotation, which need not restart anything. */
const PAUSED_INTERVAL_MS = 15 * MINUTE
const WORKER_INTERVAL_MS = 7 * DAY
const FIRST_RETRY_MS = 15 * SECOND
const LONGEST_RETRY_MS = HOUR
/** The changes of one renewal or upgrade come in a row, and one read is enough for them all. */
const READ_AFTER_CHANGE_MS = 20 * SECOND
/** Files and processes disagree during an upgrade or a renewal by hand. A repair must not run into that. */
const REPAIR_AFTER_CHANGE_MS = 2 * MINUTE
const READS_BEFORE_REPAIR = 3
/** Each worker that is read costs a pod. 5,000 take about five hours. */
const WORKERS_PER_RUN = 100
export const PAUSE_PER_WORKER_MS = 3 * SECOND

const OUT_OF_DATE: readonly Sample['status'][] = ['expiring', 'expired']
const REPAIRABLE: readonly Sample['status'][] = ['stale', 'key-mismatch', 'untrusted', 'unreadable']

/** A CA is `expiring` for a year, and `unchecked` lasts until openssl is installed. More reads would not help. */
export const needsAttention = ({ status, caKey }: Sample): boolean =>
  status !== 'ok' && status !== 'unchecked' && caKey === undefined

/** Doubles with each failure, but leaves time for several more attempts before a certificate ends. */
export function retryDelay(failures: number, timeLeft = Number.POSITIVE_INFINITY): number {
  const longest = Math.min(LONGEST_RETRY_MS, Math.max(FIRST_RETRY_MS, timeLeft / 4))
  return Math.min(FIRST_RETRY_MS * 2 ** (failures - 1), longest)
}

function retryAfter(last: number, failures: number, { samples }: KnownNode): number {
  const ends = samples
    .filter(({ status, okUntil }) => status !== 'ok' || Number(okUntil) < last)
    .map(({ end }) => Number(end))
  return last + retryDelay(failures, Math.min(...ends.filter((end) => end > last)) - last)
}

const renewableAt = (node: KnownNode): number =>
  node.attempts > 0 ? retryAfter(node.attemptedAt, node.attempts, node) : 0

export function nextReadOf(node: KnownNode, isPaused = false): number {
  const { readAt, controlPlane, badReads, changedAt } = node
  if (readAt === undefined) return 0
  const dueDates = node.samples.map(({ okUntil }) => Number(okUntil) + SECOND)
  const times = [readAt + (controlPlane ? CONTROL_PLANE_INTERVAL_MS : WORKER_INTERVAL_MS), ...dueDates]
  if (badReads > 0) times.push(retryAfter(readAt, badReads, node))
  if (isPaused && controlPlane) times.push(readAt + PAUSED_INTERVAL_MS)
  if (node.isUnfinished && !isPaused) times.push(Math.max(renewableAt(node), readAt + FIRST_RETRY_MS))
  if (changedAt > readAt) times.push(changedAt + READ_AFTER_CHANGE_MS)
  // A due date that has passed is covered by the retries.
  return Math.min(...times.filter((time) => time > readAt))
}

/** When to wake, and which nodes to read then. Control planes go first, also in the pause between batches of workers. */
export function nextRun(nodes: readonly KnownNode[], now: number, workersNotBefore: number, isPaused = false): Run {
  const queue = nodes.map((node) => ({ node, at: nextReadOf(node, isPaused) })).sort((a, b) => a.at - b.at)
  const runOf = (controlPlane: boolean, earliest: number): Run => {
    const waiting = queue.filter(({ node }) => node.controlPlane === controlPlane)
    const at = Math.max(waiting[0]?.at ?? Number.POSITIVE_INFINITY, earliest)
    const due = waiting.filter((one) => one.at <= at).slice(0, WORKERS_PER_RUN)
    return { at, names: due.map(({ node }) => node.name) }
  }
  const controlPlanes = runOf(true, now)
  const workers = runOf(false, Math.max(now, workersNotBefore))
  return controlPlanes.at <= workers.at ? controlPlanes : workers
}

/** For a node that has just been read. A kubelet's serving certificate is the signer's to renew. */
export function mustRenew(node: KnownNode, { now, controlPlanes }: { now: number; controlPlanes: number }): boolean {
  if (now < renewableAt(node)) return false
  const isSettled = node.badReads >= READS_BEFORE_REPAIR && now - node.changedAt >= REPAIR_AFTER_CHANGE_MS
  const isWanted = ({ kind, status, cause, end }: Sample): boolean => {
    // Only a restart renews it, and the only API server is not restarted.
    if (kind === 'loopback') return OUT_OF_DATE.includes(status) && controlPlanes > 1
    // A renewal writes no kubeconfig anew, and only the operator may vouch for a node with a retired CA's login.
    if (cause === 'missing' || cause === 'retired-issuer') return false
    if (kind !== 'leaf' && kind !== 'ca-copy') return false
    const endsSoon = Number(end) - now < 2 * REPAIR_AFTER_CHANGE_MS
    return OUT_OF_DATE.includes(status) || (REPAIRABLE.includes(status) && (isSettled || endsSoon))
  }
  return node.isUnfinished || node.samples.some(isWanted)
}
