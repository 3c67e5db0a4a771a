// The annotations of the renewer's Lease. They tell doctor how it fares, and the next leader what to finish.
import { isLive } from '../../core/managers/signer-leases.js'
import { DAY } from '../../lib/duration.js'
import { CertletError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { textAt } from '../../lib/kube/json.js'
import { day, listed, shorten } from '../../lib/text.js'
import type { Sample } from '../cluster-certs/index.js'
import type { Renewer } from './renewer.js'
import { type KnownNode, needsAttention } from './schedule.js'

export const RENEWER_LEASE = 'certlet-renewer'

const PREFIX = 'certlet.io/'
const VERSION = '1'
const MAX_TEXT = 1000
const MAX_UNFINISHED = 200
/** About eight minutes. Until then, a certificate may be waiting for its repair. */
const READS_UNTIL_OVERDUE = 6
/** Control planes are read daily. */
const LONGEST_SILENCE_MS = 2 * DAY

export interface RenewerLease {
  /** NAMESPACE/NAME */
  name: string
  /** A replica holds it, and has not stopped working. */
  live: boolean
  lastRun: string | undefined
  /** In a row, on the node that has failed longest. */
  failures: number
  error: string | undefined
  /** The certificates that the renewer could not put right. */
  overdue: string | undefined
  /** The stage of the CA rotation that it waits for. */
  paused: string | undefined
}

function overdueOn({ samples, badReads, controlPlane }: KnownNode): Sample[] {
  const cas = controlPlane ? samples.filter(({ kind, status }) => kind === 'ca' && status !== 'ok') : []
  return [...new Set([...(badReads >= READS_UNTIL_OVERDUE ? samples.filter(needsAttention) : []), ...cas])]
}

export function annotationsOf(renewer: Renewer): Record<string, string> {
  const [failure] = renewer.failures()
  const nodes = renewer.nodes.all()
  const unfinished = nodes.filter(({ isUnfinished }) => isUnfinished).map(({ name }) => name)
  const overdue = nodes
    .flatMap(overdueOn)
    .map(({ node, name, status, end }) => `${name} on ${node} is ${status}${end ? ` (it ends on ${day(end)})` : ''}`)
  const values = {
    version: VERSION,
    'last-run': renewer.lastRun?.toISOString(),
    failures: failure && String(failure.count),
    error: failure && shorten(`${failure.name}: ${failure.error.message}. ${failure.error.hint}`, MAX_TEXT),
    overdue: shorten(listed(overdue, 5), MAX_TEXT),
    paused: renewer.caRotation?.stage,
    unfinished: unfinished.slice(0, MAX_UNFINISHED).join(','),
  }
  return Object.fromEntries(Object.entries(values).flatMap(([key, value]) => (value ? [[PREFIX + key, value]] : [])))
}

/** The nodes on which an earlier leader's renewal did not end well. */
export function unfinishedIn(annotations: Record<string, string>): string[] {
  return annotations[`${PREFIX}version`] === VERSION ? (annotations[`${PREFIX}unfinished`]?.split(',') ?? []) : []
}

function readLease(item: unknown): RenewerLease {
  const annotation = (key: string): string | undefined => textAt(item, 'metadata', 'annotations', PREFIX + key)
  if ((annotation('version') ?? VERSION) !== VERSION) {
    throw new CertletError('newer-format', "a newer certlet wrote the renewer's Lease", 'Upgrade certlet.')
  }
  const activeAt = Date.parse(annotation('last-run') ?? textAt(item, 'spec', 'acquireTime') ?? '')
  const isStuck = Date.now() - activeAt > LONGEST_SILENCE_MS
  return {
    name: `${textAt(item, 'metadata', 'namespace')}/${RENEWER_LEASE}`,
    live: isLive(item) && !isStuck,
    lastRun: annotation('last-run'),
    failures: Number(annotation('failures') ?? 0),
    error: annotation('error'),
    overdue: annotation('overdue'),
    paused: annotation('paused'),
  }
}

export function renewerLeasesIn(client: KubeClient): Promise<RenewerLease[]> {
  return client.list(`/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D${RENEWER_LEASE}`, readLease)
}
