import type { KeyObject } from 'node:crypto'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { readPemFile } from '../../../core/folder/pem-file.js'
import type { Facts } from '../../../core/node/facts.js'
import { CertletError, tryOr } from '../../../lib/errors.js'
import { type Certificate, matchesKey, parseCertificates } from '../../../lib/x509/certificate.js'
import { parsePrivateKey } from '../../../lib/x509/keys.js'
import { isKubeletSubject } from '../../../lib/x509/subject.js'
import type { CheckAnswer } from '../protocol.js'
import type { Agent } from './agent.js'
import { ServiceError } from './client.js'
import { checkKubelet, type KubeletHealth } from './kubelet-health.js'
import { nodeFile } from './state.js'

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

interface StoredPair {
  leaf: Certificate
  key: KeyObject
}

export const keyIn = (folder: string): KeyObject => parsePrivateKey(readPemFile(join(folder, 'kubelet.key')))

/**
 * The pairs by which the service may know this node: the installed one, then the earlier ones, newest first.
 * After an undone change, the service may know a pair that is not the installed one.
 */
export function storedPairs(pkiDir: string, name: string): StoredPair[] {
  const store = nodeFile(pkiDir, 'certlet')
  const generations = tryOr([], () => readdirSync(store)).filter((entry) => entry.startsWith('gen-'))
  const earlier = generations.flatMap((entry) => pairIn(join(store, entry)))
  earlier.sort((a, b) => b.leaf.notBefore.getTime() - a.leaf.notBefore.getTime())
  const pairs = [...pairIn(nodeFile(pkiDir)), ...earlier].filter(
    ({ leaf }) => isKubeletSubject(leaf.subject) && leaf.sans.includes(name),
  )
  return [...new Map(pairs.map((pair) => [pair.leaf.fingerprint, pair])).values()]
}

/** Skips what is missing or damaged, since another pair may still work. */
function pairIn(folder: string): StoredPair[] {
  return tryOr([], () => {
    const [leaf] = parseCertificates(readPemFile(join(folder, 'kubelet.crt')))
    const key = keyIn(folder)
    return leaf && matchesKey(leaf, key) ? [{ leaf, key }] : []
  })
}
