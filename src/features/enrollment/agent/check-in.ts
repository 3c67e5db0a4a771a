import type { Facts } from '../../../core/node/facts.js'
import { handshakeIfListening } from '../../../core/node/probe.js'
import { watchUnits } from '../../../core/node/unit-watch.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import type { CheckAnswer } from '../protocol.js'
import type { Agent } from './agent.js'
import { ServiceError } from './client.js'
import { type HeldPair, heldPairs } from './keys.js'
import { judgeStanding, type KubeletHealth } from './kubelet-health.js'

const ENROLL_AGAIN =
  'Enroll it again with certlet agent enroll. For a new token, run in the cluster folder: certlet token create NAME'
const MAX_KEYS_TRIED = 4

/** The service does not know this node by any key that it has. */
export class NotEnrolled extends CertletError {}

export interface CheckedIn {
  facts: Facts
  standing: KubeletHealth
  /** The pair that the service knows the node by. */
  pair: HeldPair
  answer: CheckAnswer
}

export async function lookAtKubelet(agent: Agent, facts: Facts): Promise<KubeletHealth> {
  const served = await handshakeIfListening(agent.node, facts)
  if (served && !(await staysUp(agent, facts))) return { complaint: 'the kubelet does not stay up' }
  return judgeStanding(facts, served, agent.state, agent.options, new Date())
}

/** An agent that was killed has left its restart unwatched. */
async function staysUp(agent: Agent, { lastRestart }: Facts): Promise<boolean> {
  const { node, options } = agent
  if (!lastRestart.unsettled || options.readOnly) return true
  agent.step('settling')
  return watchUnits({ node, units: ['kubelet'] }, options.settleMs).catch((error: unknown) => {
    if (codeOf(error) !== 'did-not-settle') throw error
    return false
  })
}

/** Proves to the service who this node is, and asks whether it should renew. */
export async function checkIn(agent: Agent, facts: Facts): Promise<CheckedIn> {
  const { name, settings } = agent.state
  const seen = await lookAtKubelet(agent, facts)
  let first: NotEnrolled | undefined
  agent.step('checking')
  for (const pair of heldPairs(settings.pkiDir, name).slice(0, MAX_KEYS_TRIED)) {
    const isInstalled = pair.leaf.fingerprint === facts.installed.chain[0]?.fingerprint
    const standing = isInstalled ? seen : { complaint: 'kubelet.crt is not the certificate that the service issued' }
    try {
      const answer = await agent.check(pair.key, facts, { ...standing, certificate: pair.leaf.pem })
      return { facts, standing, pair, answer }
    } catch (error) {
      if (!(error instanceof ServiceError) || error.mayPass || error.status !== 403) throw error
      const hint = error.code === 'not-managed-by-agent' ? error.hint : ENROLL_AGAIN
      const refusal = new NotEnrolled(error.code, error.message, hint)
      // Any other refusal shows that the service knows this key.
      if (error.code !== 'not-enrolled') throw refusal
      first ??= refusal
    }
  }
  throw first ?? new NotEnrolled('no-key', `${settings.pkiDir} holds no key that was enrolled`, ENROLL_AGAIN)
}
