import type { Facts } from '../../../core/node/facts.js'
import { isExpiring } from '../../../core/node/health.js'
import type { ServedCertificate } from '../../../core/node/probe.js'
import { servesChain } from '../../../core/node/probe.js'
import { type RestartOptions, restartObstacle } from '../../../core/node/restart-options.js'
import { DAY, HOUR } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { shorten } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { overdueRestart } from '../../kubelet-certs/index.js'
import type { AgentState } from './state.js'

const FIRST_REST_MS = 6 * HOUR
const LONGEST_REST_MS = 7 * DAY

/** How the kubelet stands to its files. */
export interface KubeletHealth {
  /** What is wrong that a new certificate and a restart may mend. */
  complaint?: string
  /** What is as it should be, though not served. */
  note?: string
  /** What is wrong that they would not mend. */
  problem?: CertletError
}

export function judgeStanding(
  facts: Facts,
  served: ServedCertificate | undefined,
  { awaitingRestart }: AgentState,
  options: RestartOptions,
  now: Date,
): KubeletHealth {
  const { chain, broken, unusable } = facts.installed
  if (broken) return { complaint: 'kubelet.crt and kubelet.key are not a pair' }
  if (unusable) return { complaint: unusable }
  if (!facts.listener && facts.lastRestart.leftDown) return { complaint: 'the kubelet is down since its last restart' }
  if (!facts.listener) return { note: 'the kubelet is not running' }
  if (!served) return { complaint: 'the kubelet completes no TLS handshake' }
  if (servesChain(served, chain)) return {}
  const complaint = 'the kubelet does not serve the certificate in its files'
  if (awaitingRestart !== chain[0]?.serial) return { complaint }
  const note = 'a new certificate is waiting for the next restart'
  const obstacle = options.restart ? restartObstacle(facts, options) : '--no-restart was given'
  if (obstacle === undefined) return isExpiring(served.chain[0], now) ? { complaint } : { note }
  const overdue = overdueRestart(served, obstacle, now)
  const hint = 'Restart the kubelet yourself, or run: certlet agent renew --force'
  return overdue ? { note, problem: new CertletError(overdue.code, overdue.message, hint) } : { note }
}

/** A complaint that was mended is noted too: whatever caused it may undo every renewal. */
export function setbackAfter(
  { setback }: AgentState,
  failure: string | undefined,
  { complaint }: KubeletHealth,
  now: Date,
): AgentState['setback'] {
  const why = failure ?? complaint
  if (why === undefined) return undefined
  return { count: (setback?.count ?? 0) + 1, at: now.toISOString(), why: shorten(why), mended: failure === undefined }
}

/** Each renewal that does not help restarts the kubelet for nothing, so the next waits longer, while there is time. */
export function restingAfter(
  { setback }: AgentState,
  { complaint }: KubeletHealth,
  leaf: Certificate,
  now: Date,
): CertletError | undefined {
  if (!setback || (setback.mended && !complaint)) return undefined
  const at = Date.parse(setback.at)
  const rest = Math.min(FIRST_REST_MS * 2 ** (setback.count - 1), LONGEST_REST_MS, (leaf.notAfter.getTime() - at) / 4)
  if (now.getTime() < at || now.getTime() >= at + rest) return undefined
  return new CertletError(
    'renewal-paused',
    `the last renewal did not help (${setback.why}), so the next waits until ${new Date(at + rest).toISOString().slice(0, 16)}Z`,
    'Mend the cause, then run: certlet agent renew --force',
  )
}
