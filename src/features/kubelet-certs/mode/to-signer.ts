import { usesSigner } from '../../../core/folder/managers.js'
import { refuseForeignCa } from '../../../core/node/ca-files.js'
import { halfDoneUpgrade, refuseUnableToRequest } from '../../../core/node/guards.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import { handshakeIfListening, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import { type NodeResult, type Outcome, resultOf } from '../../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { syncCaFiles } from '../ca-sync.js'
import { type Renewal, recordMachine } from '../renewal.js'
import { confirmInterruptedMove, ModeChange } from './change.js'
import { addOwnFlag } from './extra-args.js'
import type { ModeFacts } from './facts.js'
import { checkRequested, guardRequest, restartToRequest } from './request.js'

interface Handover extends NodeResult {
  /** What is wrong with the certificate that it has. Unlike an error, this does not keep it from being recorded. */
  problem?: CertletError | undefined
}

/** Turns serverTLSBootstrap on, now and after upgrades, and records that. A new node gets its CA files too. */
export async function turnToSigner(renewal: Renewal, facts: ModeFacts, isNew: boolean): Promise<NodeResult> {
  const { context, node, task, options, signer } = renewal
  const isRecorded = usesSigner(context.folder.find(node.spec.name) ?? {})
  if (!options.replaceCa) refuseForeignCa(facts.ca, context.cas)
  await guardRequest(renewal, facts)
  refuseUnableToRequest(facts, node.settings)
  const { problem, ...result } = await turnOn(renewal, facts, isRecorded)
  const error = problem ?? kubeletDownError(facts)
  if (result.plan)
    return { ...result, error, plan: [...result.plan, ...(isRecorded ? [] : ['record that the signer manages it'])] }
  if (result.error) return result
  try {
    await options.record?.(node.spec)
    const sans = result.certificate && { sans: [...result.certificate.sans] }
    await recordMachine(renewal, facts, { ...sans, awaitingRestart: undefined })
    if (isNew) task.warnings.push(...(await syncCaFiles(context, node, facts.ca, signer?.keyPem)))
    return { ...result, error }
  } catch (thrown) {
    return { ...result, error: asCertletError(thrown) }
  }
}

async function turnOn(renewal: Renewal, facts: ModeFacts, isRecorded: boolean): Promise<Handover> {
  const { flagFile, kubelet, lastRestart } = facts
  const kept = kubelet.serverTlsBootstrap && !lastRestart.leftDown && (await keepRunning(renewal, facts, isRecorded))
  if (kept) return kept
  if (flagFile.obstacle) throw flagFile.obstacle
  return restartToRequest(renewal, facts, addOwnFlag(flagFile.text, true), 'changed')
}

/** For a kubelet that has serverTLSBootstrap on already. Undefined if it must restart anyway. */
async function keepRunning(renewal: Renewal, facts: ModeFacts, isRecorded: boolean): Promise<Handover | undefined> {
  const { context, node, task } = renewal
  // A node that was removed and is recorded again looks unfinished too, so no run is said to have been interrupted.
  const isUnfinished = facts.ownFlag && facts.listener && (!isRecorded || facts.lastRestart.unsettled)
  let proof: ServedCertificate | undefined
  let problem: CertletError | undefined
  try {
    if (facts.listener) proof = await proveRunning(renewal, facts)
  } catch (error) {
    // A configuration that is newer than the process may not be what it runs with.
    if (isUnfinished || halfDoneUpgrade(facts) || renewal.options.askAgain) return undefined
    const { code, message } = asCertletError(error)
    // A kubelet that has no certificate yet may be waiting for the very entry that this run records.
    if (code === 'not-proven') task.warnings.push(`${message} yet; to see when it does: certlet certs status`)
    else problem = new CertletError(code, message, 'Have it ask again: certlet certs rotate --include-signer NAME')
  }
  if (isUnfinished && !context.dryRun) await task.watchAgain({ node, units: ['kubelet'] })
  const result = await writeFlagOnly(renewal, facts, isRecorded, proof)
  return { ...result, detail: 'its kubelet has serverTLSBootstrap on already', problem }
}

async function proveRunning(renewal: Renewal, facts: ModeFacts): Promise<ServedCertificate> {
  const served = await handshakeIfListening(renewal.node, facts)
  if (!served || !servesChain(served, facts.requested))
    throw new CertletError('not-proven', 'the kubelet serves no certificate that it asked for', '')
  checkRequested(renewal, facts, served)
  return served
}

/** The flag goes in even with no restart, or an upgrade would bring back the cluster's setting. */
async function writeFlagOnly(
  renewal: Renewal,
  facts: ModeFacts,
  isRecorded: boolean,
  proof?: ServedCertificate,
): Promise<NodeResult> {
  const { context, node, task } = renewal
  const { name } = node.spec
  const { text, obstacle } = facts.flagFile
  if (obstacle) task.warnings.push(`an upgrade may turn serverTLSBootstrap off: ${obstacle.message}`)
  const wanted = obstacle ? text : addOwnFlag(text, true)
  const change =
    wanted === text ? undefined : new ModeChange(node, facts, { bootstrap: true, text: wanted, restart: false })
  if (context.dryRun) return { name, outcome: 'not-started', plan: change?.plan ?? [] }
  if (!change) await confirmInterruptedMove(node, facts)
  const applied = change && (await task.apply(change))
  if (applied && applied.state !== 'staged') return resultOf(name, applied, 'changed')
  let outcome: Outcome = facts.listener ? 'changed' : 'installed'
  if (isRecorded && !change) outcome = 'skipped'
  return proof ? resultOf(name, { state: 'proven', proof }, outcome) : { name, outcome }
}
