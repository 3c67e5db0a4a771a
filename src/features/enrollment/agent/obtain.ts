import type { KeyObject } from 'node:crypto'
import { applyChange } from '../../../core/node/apply-change.js'
import type { OwnCas } from '../../../core/node/ca-files.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import { restartPlan } from '../../../core/node/pair-change.js'
import type { Prepared } from '../../../core/node/remote-node.js'
import { whyNoRestart } from '../../../core/node/restart-options.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError, type CertletError, messageOf } from '../../../lib/errors.js'
import { type KeyType, keyToPem, parsePrivateKey } from '../../../lib/x509/keys.js'
import { makeRequest, requestedKey } from '../../../lib/x509/request.js'
import { installPair } from '../../kubelet-certs/index.js'
import type { Claims, Grant } from '../protocol.js'
import { type Agent, claimsOf } from './agent.js'
import { casOf, verifyGrant } from './answers.js'
import { type CheckInResult, keyIn } from './check-in.js'
import type { PendingClient } from './client-credentials.js'
import { nodeFile } from './state.js'
import type { RenewalTimer } from './timer.js'

/** A new key on this node, and the certificate that the service has granted for it. */
interface Granted {
  prepared: Prepared
  key: KeyObject
  grant: Grant
}

export interface Installation {
  /** Set if the node is already enrolled. Its key identifies the node until the new certificate is installed. */
  checked?: CheckInResult | undefined
  timer?: RenewalTimer | undefined
  client?: PendingClient | undefined
}

/** Makes a key, and has `ask` get its certificate. `earlierKey`, of a request that got no response, is used instead. */
export async function requestCertificate(
  agent: Agent,
  keyType: KeyType,
  ask: (fields: { request: string; claims: Claims }, key: KeyObject) => Promise<Grant>,
  earlierKey?: KeyObject,
): Promise<Granted> {
  const { node, options } = agent
  agent.step('making a key')
  const prepared = withKey(await node.prepare(keyType), earlierKey)
  const { generation, request, facts } = prepared
  try {
    // Refuse before a token is spent.
    if (options.restart) refuseUnrestartable(facts)
    const folder = nodeFile(node.settings.pkiDir, 'certlet', generation)
    const key = prepared.key ? parsePrivateKey(prepared.key) : keyIn(folder)
    agent.step('asking for a certificate')
    return { prepared, key, grant: await ask({ request, claims: claimsOf(facts) }, key) }
  } catch (error) {
    await node.discard(generation)
    throw error
  }
}

/** Uses `key` instead of the prepared one, unless the kubelet now needs another type of key. */
function withKey(prepared: Prepared, key: KeyObject | undefined): Prepared {
  if (!key || key.asymmetricKeyType !== requestedKey(prepared.request).asymmetricKeyType) return prepared
  return { ...prepared, key: keyToPem(key), request: makeRequest(key) }
}

/**
 * Installs the pair, and reports the outcome to the service. It throws only if the kubelet's pair is unchanged.
 * `stillDue` is why the service finds even the new certificate due for renewal.
 */
export async function installGrant(
  agent: Agent,
  { prepared, key, grant }: Granted,
  { checked, timer, client }: Installation,
): Promise<{ result: NodeResult; stillDue?: string | undefined }> {
  const { node, options } = agent
  const reportFailure = (failure: string) => agent.report(checked?.pair.key ?? key, facts, { failure })
  let { facts } = prepared
  let timerFailure: CertletError | undefined
  let result: NodeResult
  try {
    const chain = verifyGrant(grant, agent.state.name, prepared.request)
    // The wait for the service may have been long, and an upgrade may have begun.
    facts = await node.inspect()
    refuseUnmanageable(facts, node.settings)
    const detail = whyNoRestart(facts, options)
    // The state and the timer come first, so that the node renews even if this process dies during the install.
    agent.trustBundle(casOf(grant.bundle))
    timerFailure = await timer?.install().then(() => undefined, asCertletError)
    if (detail && facts.listener) agent.remember({ awaitingRestart: chain[0].serial })
    const pair = { facts, generation: prepared.generation, key: prepared.key, chain, restart: detail === undefined }
    const watcher = { step: (doing: string) => agent.step(doing), settleMs: options.settleMs }
    const installed = await installPair(node, pair, (change) => applyChange(change, watcher))
    result = { ...installed, detail, leftOut: grant.leftOut }
  } catch (error) {
    await node.discard(prepared.generation)
    await reportFailure(messageOf(error))
    throw error
  }
  if (result.error) {
    await reportFailure(result.error.message)
    return { result }
  }

  // A failure from here on is reported, but must not hide what the kubelet now serves.
  const failed = (error: unknown): undefined => {
    result.error ??= asCertletError(error)
  }
  await client?.install(grant.client).catch(failed)
  const cas = casOf(grant.bundle, checked?.answer.formerCas)
  const synced = await agent.syncCaFiles(facts, cas, grant.controlPlane).catch(failed)
  const answer = await agent.report(key, synced ?? facts)
  result.error ??= timerFailure
  return { result, stillDue: answer?.due }
}

/** What a dry run reports. It asks the service only for a challenge, as the service records every signed request. */
export function planCertificate(agent: Agent, facts: Facts, cas: OwnCas, steps: string[], why?: string): NodeResult {
  if (agent.options.restart) refuseUnrestartable(facts)
  const detail = whyNoRestart(facts, agent.options)
  const plan = [...steps, ...restartPlan(facts, detail === undefined), ...agent.caFiles(facts, cas, false).plan]
  return { name: agent.state.name, outcome: 'not-started', detail: detail ?? why, plan }
}
