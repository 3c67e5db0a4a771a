import type { Facts } from '../../../core/node/facts.js'
import { isExpiring } from '../../../core/node/health.js'
import { handshakeIfListening, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import { type RestartOptions, restartObstacle } from '../../../core/node/restart-options.js'
import { watchUnits } from '../../../core/node/unit-watch.js'
import { DAY, HOUR } from '../../../lib/duration.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import { shorten } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { overdueRestart } from '../../kubelet-certs/index.js'
import type { Agent } from './agent.js'
import type { AgentState } from './state.js'

const FIRST_PAUSE_MS = 6 * HOUR
const MAX_PAUSE_MS = 7 * DAY

/** How what the kubelet serves compares with its files. */
export interface KubeletHealth {
  /** A problem that a new certificate and a restart may fix. */
  complaint?: string
  /** Why the installed certificate is not served, if that is expected. */
  note?: string
  /** A problem that a renewal would not fix. */
  problem?: CertletError
}

export async function checkKubelet(agent: Agent, facts: Facts): Promise<KubeletHealth> {
  const served = await handshakeIfListening(agent.node, facts)
  if (served && !(await staysUp(agent, facts))) return { complaint: 'the kubelet does not stay up' }
  return judgeKubelet(facts, served, agent.state, agent.options, new Date())
}

/** If an agent was killed after it restarted the kubelet, nobody has watched that restart. */
async function staysUp(agent: Agent, { lastRestart }: Facts): Promise<boolean> {
  const { node, options } = agent
  if (!lastRestart.unsettled || options.dryRun) return true
  agent.step('settling')
  return watchUnits({ node, units: ['kubelet'] }, options.settleMs).catch((error: unknown) => {
    if (codeOf(error) !== 'did-not-settle') throw error
    return false
  })
}

export function judgeKubelet(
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
  const problem = overdueRestart(served, obstacle, now, 'certlet agent renew --force')
  return problem ? { note, problem } : { note }
}

/** Records a renewal that failed. One that fixed a complaint is recorded too, as the cause may keep coming back. */
export function nextSetback(
  { setback }: AgentState,
  failure: string | undefined,
  { complaint }: KubeletHealth,
  now: Date,
): AgentState['setback'] {
  const why = failure ?? complaint
  if (why === undefined) return undefined
  return { count: (setback?.count ?? 0) + 1, at: now.toISOString(), why: shorten(why), mended: failure === undefined }
}

/** Backs off after renewals that did not help, since each restarts the kubelet. It waits less close to expiry. */
export function renewalPause(
  { setback }: AgentState,
  { complaint }: KubeletHealth,
  leaf: Certificate,
  now: Date,
): CertletError | undefined {
  if (!setback || (setback.mended && !complaint)) return undefined
  const at = Date.parse(setback.at)
  const pauseMs = Math.min(FIRST_PAUSE_MS * 2 ** (setback.count - 1), MAX_PAUSE_MS, (leaf.notAfter.getTime() - at) / 4)
  if (now.getTime() < at || now.getTime() >= at + pauseMs) return undefined
  return new CertletError(
    'renewal-paused',
    `the last renewal did not help (${setback.why}), so the next waits until ${new Date(at + pauseMs).toISOString().slice(0, 16)}Z`,
    'Fix the cause, then run: certlet agent renew --force',
  )
}
