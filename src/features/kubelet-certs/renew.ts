import { ledgerEntry } from '../../core/folder/ledger.js'
import { noLoginError } from '../../core/folder/managers.js'
import { lacksBundle } from '../../core/node/ca-files.js'
import type { Facts } from '../../core/node/facts.js'
import { withoutBootstrap } from '../../core/node/guards.js'
import { kubeletDownError } from '../../core/node/last-restart.js'
import { restartPlan } from '../../core/node/pair-change.js'
import { handshakeIfListening, type ServedCertificate } from '../../core/node/probe.js'
import type { Prepared } from '../../core/node/remote-node.js'
import { restartObstacle, whyNoRestart } from '../../core/node/restart-options.js'
import { INTERRUPTED, proveInterrupted } from '../../core/rollout/interrupted.js'
import { type NodeResult, resultOf, summarise } from '../../core/rollout/result.js'
import { asCertletError, type CertletError, codeOf } from '../../lib/errors.js'
import type { Certificate } from '../../lib/x509/certificate.js'
import { loadNewControlPlane } from '../trust/index.js'
import { planCaFiles, syncCaFiles } from './ca-sync.js'
import { approveNames, refuseUnfitNode } from './guards.js'
import { judgeNeed, type Need, overdueRestart } from './need.js'
import { type Renewal, recordMachine, recordPair, reserveNames } from './renewal.js'
import { installPair, type KubeletChange, pairAndMode } from './switch-pair.js'

/** Gives a node a new key and certificate, unless it needs none or an interrupted run has done so. */
export async function renewPair(renewal: Renewal): Promise<NodeResult> {
  const { context, node, task, options } = renewal
  if (!options.onlyIfNeeded && !context.dryRun && !task.interrupted) return replacePair(renewal)
  task.step('looking')
  const facts = await node.inspect()
  const proof = await proveInterrupted(node, task, facts)
  const need = proof ? undefined : await findNeed(renewal, facts)
  const keepsPair = need && !need.renew
  const isUnwatched = proof || (keepsPair && facts.listener && facts.lastRestart.unsettled)
  if (isUnwatched && !context.dryRun && !(await task.kubeletStaysUp(node)))
    return replacePair(renewal, 'the kubelet did not stay up after an earlier restart')
  if (proof) return completeInterrupted(renewal, facts, proof)
  if (keepsPair) return keepPair(renewal, facts, need)
  return context.dryRun ? planPair(renewal, facts, need?.reason) : replacePair(renewal, need?.reason)
}

/** For a kubelet that reads kubelet.crt only after a change of mode. One restart serves both changes. */
export async function renewPairWithMode(renewal: Renewal, mode: KubeletChange): Promise<NodeResult> {
  if (!renewal.context.dryRun) return issueAndInstall(renewal, undefined, mode)
  return planPair(renewal, withoutBootstrap(await renewal.node.inspect()), undefined, mode)
}

async function findNeed(renewal: Renewal, facts: Facts): Promise<Need | undefined> {
  const { context, node, options } = renewal
  if (!options.onlyIfNeeded) return undefined
  refuseUnfitNode(renewal, facts)
  const state = context.folder.state.get(node.spec.name)
  const policy = { ...options.onlyIfNeeded, obstacle: restartObstacle(facts, options) }
  return judgeNeed(facts, await handshakeIfListening(node, facts), context.sans.expected(node, facts), state, policy)
}

async function replacePair(renewal: Renewal, reason?: string): Promise<NodeResult> {
  await renewal.task.waitForSlot()
  // The transaction of a killed run can land between this run's two commands.
  return issueAndInstall(renewal, reason).catch((error: unknown) => {
    if (codeOf(error) !== 'changed-meanwhile') throw error
    // In a CA rotation, that may be the very change that was needed.
    return renewal.options.onlyIfNeeded?.issuer ? renewPair(renewal) : issueAndInstall(renewal, reason)
  })
}

async function issueAndInstall(renewal: Renewal, reason?: string, mode?: KubeletChange): Promise<NodeResult> {
  const { context, node, task, options } = renewal
  task.step('making a key')
  const prepared = await node.prepare(context.folder.settings.keyType)
  if (mode) prepared.facts = withoutBootstrap(prepared.facts)
  const { facts, generation, key } = prepared
  const { chain, leftOut } = await issue(renewal, prepared, mode).catch(async (error: unknown) => {
    await node.discard(generation)
    throw error
  })
  const noRestart = whyNoRestart(facts, options)
  const pair = { facts, generation, key, chain, restart: !noRestart && !mode, reloads: context.reloads }
  const result = await installPair(node, pair, (change) => task.apply(mode ? pairAndMode(change, mode) : change))
  if (result.error) return { ...result, leftOut }
  const obstacle = restartObstacle(facts, options)
  const overdue = obstacle ? overdueRestart(await handshakeIfListening(node, facts), obstacle, new Date()) : undefined
  const done = {
    ...result,
    leftOut,
    detail: noRestart ?? reason,
    error: overdue ?? stoppedKubeletError(renewal, facts),
  }
  return finish(renewal, facts, done, chain[0])
}

async function issue(renewal: Renewal, { facts, request, key }: Prepared, mode: KubeletChange | undefined) {
  const { context, node, task, signer } = renewal
  if (!signer) throw noLoginError(node.spec)
  const { names, leftOut } = await approveNames(renewal, facts, mode !== undefined)
  if (key) {
    node.requirePrivateInput("the node's key", 'Install openssl on the node.')
    task.warnings.push("the node has no openssl, so its key was made in this machine's memory and sent to it")
  }
  await reserveNames(renewal, names)
  const nodeName = node.spec.name
  const lifetimeMs = context.folder.settings.certificateLifetimeMs
  const chain = await signer.authority.issue({ nodeName, request, names, lifetimeMs })
  await context.folder.ledger.record(ledgerEntry(nodeName, names, chain[0], signer.certificate))
  return { chain, leftOut }
}

async function planPair(renewal: Renewal, facts: Facts, reason?: string, mode?: KubeletChange): Promise<NodeResult> {
  const { context, node, task, options, signer } = renewal
  const { name } = node.spec
  const { names, leftOut } = await approveNames(renewal, facts, mode !== undefined)
  node.requireKeyDelivery(facts)
  const caFiles = planCaFiles(context, node, facts.ca, signer?.keyPem)
  task.warnings.push(...caFiles.warnings)
  context.sans.owners.set(name, names)
  const noRestart = whyNoRestart(facts, options)
  const activation = mode?.plan ?? restartPlan(facts, !noRestart)
  const plan = [`issue a certificate for ${names.join(', ')}`, ...activation, ...caFiles.plan]
  const error = stoppedKubeletError(renewal, facts)
  return { name, outcome: 'not-started', detail: noRestart ?? reason, plan, leftOut, error }
}

/** The certificate stays. The records and the CA files may still be outdated, as after a killed run. */
async function keepPair(renewal: Renewal, facts: Facts, { reason, problem }: Need): Promise<NodeResult> {
  const { context, node, signer } = renewal
  const [leaf] = facts.installed.chain
  const certificate = leaf && summarise(leaf)
  const error = problem ?? stoppedKubeletError(renewal, facts)
  const result: NodeResult = { name: node.spec.name, outcome: 'skipped', detail: reason, certificate, error }
  if (context.dryRun) return { ...result, plan: planCaFiles(context, node, facts.ca, signer?.keyPem).plan }
  return finish(renewal, facts, result)
}

async function completeInterrupted(renewal: Renewal, facts: Facts, proof: ServedCertificate): Promise<NodeResult> {
  const { name } = renewal.node.spec
  if (renewal.context.dryRun) return { name, outcome: 'not-started', detail: INTERRUPTED, plan: [] }
  const result = { ...resultOf(name, { state: 'proven', proof }, 'rotated'), detail: INTERRUPTED }
  return finish(renewal, facts, result, proof.chain[0])
}

/** The error for a kubelet that should be running, and that this run does not start. */
function stoppedKubeletError({ task, options }: Renewal, facts: Facts): CertletError | undefined {
  const { restart, onlyIfNeeded } = options
  // Only the files were asked for, as by an upgrade that has stopped the kubelet.
  if (!restart && !onlyIfNeeded && !facts.lastRestart.leftDown) return undefined
  const error = kubeletDownError(facts, restart)
  if (!error || !onlyIfNeeded?.issuer) return error
  // Its files are right, and stopping the CA rotation for it would keep the old CA trusted for longer.
  task.warnings.push(error.message)
  return undefined
}

/** Writes the records, then the CA files. A failure here is reported, but must not hide what the kubelet now serves. */
async function finish(renewal: Renewal, facts: Facts, result: NodeResult, newLeaf?: Certificate): Promise<NodeResult> {
  const { context, node, task, options, signer } = renewal
  try {
    await options.record?.(node.spec)
    if (newLeaf) await recordPair(renewal, facts, newLeaf, result.outcome === 'rotated')
    else await recordMachine(renewal, facts)
    const fill = options.restart && lacksBundle(facts.ca) && (await loadNewControlPlane())
    const ca = fill ? await fill.fillEmptyBundle(context, node, facts, task) : facts.ca
    task.warnings.push(...(await syncCaFiles(context, node, ca, signer?.keyPem)))
    return result
  } catch (error) {
    return { ...result, error: asCertletError(error) }
  }
}
