import type { KeyObject } from 'node:crypto'
import { applyChange } from '../../../core/node/apply-change.js'
import type { Facts } from '../../../core/node/facts.js'
import { refuseUnmanageable, refuseUnrestartable } from '../../../core/node/guards.js'
import type { Prepared } from '../../../core/node/remote-node.js'
import { whyNoRestart } from '../../../core/node/restart-options.js'
import type { NodeResult } from '../../../core/rollout/result.js'
import { asCertletError } from '../../../lib/errors.js'
import type { Chain } from '../../../lib/x509/certificate.js'
import { type KeyType, keyToPem } from '../../../lib/x509/keys.js'
import { makeRequest, requestedKey } from '../../../lib/x509/request.js'
import { installPair } from '../../kubelet-certs/index.js'
import type { Claims, Grant } from '../protocol.js'
import { type Agent, claimsOf, withBundle } from './agent.js'
import { casOf, verifyGrant } from './answers.js'
import { preparedKey } from './keys.js'

export interface CertificateOrder {
  keyType: KeyType
  /** The fingerprints of the service's earlier CAs. */
  formerCas: readonly string[]
  /** The key of an earlier request that got no response. It is used instead of a new one. */
  earlierKey?: KeyObject | undefined
  request(csr: string, claims: Claims, key: KeyObject): Promise<Grant>
  /** The key that identifies the node to the service until the new certificate is installed. */
  presentKey: KeyObject | undefined
  /** Runs after the agent has saved its state. */
  beforeInstall?(): Promise<void>
  afterInstall?(grant: Grant): Promise<void>
}

interface Obtained {
  result: NodeResult
  /** Why the service finds even the new certificate due for renewal. */
  stillDue?: string | undefined
}

/** Makes a key, gets its certificate, and installs both. It throws only if the kubelet's pair is unchanged. */
export async function obtainCertificate(agent: Agent, order: CertificateOrder): Promise<Obtained> {
  const { node, options } = agent
  agent.step('making a key')
  const prepared = withKey(await node.prepare(order.keyType), order.earlierKey)
  const { generation, request } = prepared
  let key: KeyObject
  let grant: Grant
  try {
    // Refuse before a token is spent.
    if (options.restart) refuseUnrestartable(prepared.facts)
    key = preparedKey(node.settings.pkiDir, prepared)
    agent.step('asking for a certificate')
    grant = await order.request(request, claimsOf(prepared.facts), key)
  } catch (error) {
    await node.discard(generation)
    throw error
  }

  const { name } = agent.state
  const install = async (facts: Facts, chain: Chain): Promise<NodeResult> => {
    refuseUnmanageable(facts, node.settings)
    const detail = whyNoRestart(facts, options)
    // Save the state first, so that the node can renew even if this process dies during the install.
    agent.trustBundle(casOf(grant.bundle))
    await order.beforeInstall?.()
    if (detail && facts.listener) agent.remember({ awaitingRestart: chain[0].serial })
    const pair = { facts, generation, key: prepared.key, chain, restart: detail === undefined }
    const watcher = { step: (doing: string) => agent.step(doing), settleMs: options.settleMs }
    return { ...(await installPair(node, pair, (change) => applyChange(change, watcher))), detail }
  }
  let { facts } = prepared
  let result: NodeResult
  try {
    const chain = verifyGrant(grant, name, request)
    // The wait for the service may have been long, and an upgrade may have begun.
    facts = await node.inspect()
    result = { ...(await install(facts, chain)), leftOut: grant.leftOut }
  } catch (error) {
    await node.discard(generation)
    await agent.report(order.presentKey ?? key, facts, { failure: asCertletError(error).message })
    throw error
  }
  if (result.error) {
    await agent.report(order.presentKey ?? key, facts, { failure: result.error.message })
    return { result }
  }

  // A failure from here on is reported, but must not hide what the kubelet now serves.
  const failed = (error: unknown): void => {
    result.error ??= asCertletError(error)
  }
  await order.afterInstall?.(grant).catch(failed)
  const cas = casOf(grant.bundle, order.formerCas)
  const synced = await agent.syncCaFiles(facts, cas, grant.controlPlane).catch(failed)
  const answer = await agent.report(key, synced ? withBundle(facts, cas.bundle) : facts)
  return { result, stillDue: answer?.due }
}

/** Uses `key` instead of the prepared one, unless the kubelet now needs another type of key. */
function withKey(prepared: Prepared, key: KeyObject | undefined): Prepared {
  if (!key || key.asymmetricKeyType !== requestedKey(prepared.request).asymmetricKeyType) return prepared
  return { ...prepared, key: keyToPem(key), request: makeRequest(key) }
}
