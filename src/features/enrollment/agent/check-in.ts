import type { Facts } from '../../../core/node/facts.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import { watchUnits } from '../../../core/node/unit-watch.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import type { CheckAnswer } from '../protocol.js'
import type { Agent } from './agent.js'
import { ServiceError } from './client.js'
import { type StoredPair, storedPairs } from './keys.js'
import { judgeKubelet, type KubeletHealth } from './kubelet-health.js'

const ENROLL_AGAIN =
  'Enroll it again with certlet agent enroll. For a new token, run in the cluster folder: certlet token create NAME'
const MAX_KEYS_TRIED = 4

/** The service accepts none of this node's keys. */
export class NotEnrolledError extends CertletError {}

export interface CheckInResult {
  facts: Facts
  health: KubeletHealth
  /** The pair by which the service knows the node. */
  pair: StoredPair
  answer: CheckAnswer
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

/** Proves to the service who this node is, and asks whether it should renew. */
export async function checkIn(agent: Agent, facts: Facts): Promise<CheckInResult> {
  const { name, settings } = agent.state
  const seen = await checkKubelet(agent, facts)
  let first: NotEnrolledError | undefined
  agent.step('checking')
  for (const pair of storedPairs(settings.pkiDir, name).slice(0, MAX_KEYS_TRIED)) {
    const isInstalled = pair.leaf.fingerprint === facts.installed.chain[0]?.fingerprint
    const health = isInstalled ? seen : { complaint: 'kubelet.crt is not the certificate that the service issued' }
    try {
      const answer = await agent.check(pair.key, facts, { ...health, certificate: pair.leaf.pem })
      return { facts, health, pair, answer }
    } catch (error) {
      if (!(error instanceof ServiceError) || error.isTransient || error.status !== 403) throw error
      const hint = error.code === 'not-managed-by-agent' ? error.hint : ENROLL_AGAIN
      const refusal = new NotEnrolledError(error.code, error.message, hint)
      // Any other refusal shows that the service knows this key.
      if (error.code !== 'not-enrolled') throw refusal
      first ??= refusal
    }
  }
  throw first ?? new NotEnrolledError('no-key', `${settings.pkiDir} holds no enrolled key`, ENROLL_AGAIN)
}
