// Kubelets that ask the signer for their certificates.

import type { Context } from '../../../core/context/context.js'
import { trustedFor } from '../../../core/managers/signer-nodes.js'
import { halfDoneUpgrade, refuseHalfDoneUpgrade, refuseUnableToRequest } from '../../../core/node/guards.js'
import { kubeletDownError } from '../../../core/node/last-restart.js'
import { handshakeIfListening, type ServedCertificate, servesChain } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { NodeTask } from '../../../core/rollout/node-task.js'
import { type NodeResult, type Outcome, resultOf } from '../../../core/rollout/result.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import { confirmInterruptedMove, ModeChange, otherIssuer } from './change.js'
import { explainSilence } from './csr.js'
import { pin } from './extra-args.js'
import { inspectMode, type ModeFacts } from './facts.js'

export interface AskOptions {
  /** The CA that must sign the new certificate. */
  issuer?: Certificate | undefined
  /** Restart even in a half-done upgrade. */
  force: boolean
}

const AS_SIGNERS = { managedBy: 'signer' } as const

/** Has a signer-managed kubelet request a new certificate now. The old one comes back if none arrives that will do. */
export async function askAnew(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  options: AskOptions,
): Promise<NodeResult> {
  const facts = await lookInTurn(context, node, task)
  refuseUnableToRequest(facts, node.settings)
  if (!facts.kubelet.serverTlsBootstrap) {
    const hint = 'To turn it on again: certlet node edit NAME --managed-by signer'
    throw new CertletError('not-asking', 'the kubelet has serverTLSBootstrap off, so it asks no signer', hint)
  }
  const result = await ask(context, node, task, facts, { ...options, text: facts.flagFile.text, outcome: 'rotated' })
  return { ...result, error: result.error ?? kubeletDownError(facts) }
}

/** What a waiting node said would be old by its turn. */
export async function lookInTurn(context: Context, node: RemoteNode, task: NodeTask): Promise<ModeFacts> {
  if (!context.dryRun) await task.waitForSlot()
  task.step('looking')
  return inspectMode(node)
}

export interface Turned extends NodeResult {
  /** What is wrong with the certificate that it has. Unlike an error, this does not keep it from being recorded. */
  problem?: CertletError | undefined
}

/** Leaves the kubelet asking the signer, now and after upgrades. The caller records that, unless there is an error. */
export async function turnToSigner(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: ModeFacts,
  { force, recorded }: { force: boolean; recorded: boolean },
): Promise<Turned> {
  const { flagFile, kubelet, listener, pinned } = facts
  refuseUnableToRequest(facts, node.settings)
  if (kubelet.serverTlsBootstrap && !facts.lastRestart.leftDown) {
    const unfinished = pinned === true && (!recorded || facts.lastRestart.unsettled) && listener !== undefined
    const proof = listener && (await proveAsItIs(context, node, task, facts).catch(asCertletError))
    // A configuration that is newer than the process may not be what it runs with.
    const mustProve = unfinished || halfDoneUpgrade(facts) !== undefined
    if (!(mustProve && proof instanceof CertletError)) {
      if (unfinished && !context.dryRun) await task.watchAgain({ node, units: ['kubelet'] })
      // A node that was removed and is recorded again looks unfinished too, so no run is said to have been interrupted.
      const detail = 'its kubelet has serverTLSBootstrap on already'
      const sighting = proof instanceof CertletError ? undefined : proof || undefined
      const problem = proof instanceof CertletError ? shortfall(task, proof) : undefined
      return { ...(await keep(context, node, task, facts, sighting, recorded)), detail, problem }
    }
  }
  if (flagFile.obstacle) throw flagFile.obstacle
  return ask(context, node, task, facts, { force, text: pin(flagFile.text, true), outcome: 'changed' })
}

async function proveAsItIs(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: ModeFacts,
): Promise<ServedCertificate> {
  const served = await handshakeIfListening(node, facts)
  if (!served || !servesChain(served, facts.requested))
    throw new CertletError('not-proven', 'the kubelet serves no certificate that it asked for', '')
  judge(context, node, task, facts, served, undefined)
  return served
}

/** A kubelet that has no certificate yet may be waiting for the very entry that this run records. */
function shortfall(task: NodeTask, { code, message }: CertletError): CertletError | undefined {
  if (code !== 'not-proven')
    return new CertletError(code, message, 'Have it ask again: certlet certs rotate --include-signer NAME')
  task.warnings.push(`${message} yet; to see when it does: certlet certs status`)
  return undefined
}

/** No restart. The flag still goes in, or an upgrade would bring back the cluster's setting. */
async function keep(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: ModeFacts,
  proof: ServedCertificate | undefined,
  recorded: boolean,
): Promise<NodeResult> {
  const { name } = node.spec
  const { text, obstacle } = facts.flagFile
  if (obstacle) task.warnings.push(`an upgrade may turn serverTLSBootstrap off: ${obstacle.message}`)
  const wanted = obstacle ? text : pin(text, true)
  const change =
    wanted === text ? undefined : new ModeChange(node, facts, { bootstrap: true, text: wanted, restart: false })
  if (context.dryRun) return { name, outcome: 'not-started', plan: change?.plan ?? [] }
  if (!change) await confirmInterruptedMove(node, facts)
  const applied = change && (await task.apply(change))
  if (applied && applied.state !== 'staged') return resultOf(name, applied, 'changed')
  const outcome = recorded && !change ? 'skipped' : facts.listener ? 'changed' : 'installed'
  return proof ? resultOf(name, { state: 'proven', proof }, outcome) : { name, outcome }
}

async function ask(
  context: Context,
  node: RemoteNode,
  task: NodeTask,
  facts: ModeFacts,
  { issuer, force, text, outcome }: AskOptions & { text: string | undefined; outcome: Outcome },
): Promise<NodeResult> {
  const { name } = node.spec
  if (!force) refuseHalfDoneUpgrade(facts)
  const change = new ModeChange(node, facts, {
    bootstrap: true,
    text,
    restart: true,
    trusted: issuer ? [issuer] : trustedFor(context, AS_SIGNERS),
    judge: (sighting) => judge(context, node, task, facts, sighting, issuer),
  })
  if (context.dryRun) return { name, outcome: 'not-started', plan: change.plan }
  const began = Date.now()
  const result = resultOf(name, await task.apply(change), outcome)
  if (result.outcome === 'installed')
    return { ...result, detail: 'the kubelet is not running, and will ask when it starts' }
  const nodeName = context.cluster.node(name)?.name ?? facts.kubelet.nodeName ?? name
  return { ...result, error: result.error && (await explainSilence(context, nodeName, began, result.error)) }
}

function judge(
  context: Context,
  { spec }: RemoteNode,
  task: NodeTask,
  { kubelet }: ModeFacts,
  { chain }: ServedCertificate,
  issuer: Certificate | undefined,
): void {
  const [leaf] = chain
  if (issuer && !leaf.isSignedBy(issuer)) throw otherIssuer(leaf)
  const problem = trustProblem(chain, [...trustedFor(context, AS_SIGNERS), ...(issuer ? [issuer] : [])], new Date())
  if (problem !== undefined)
    throw new CertletError('untrusted', `the kubelet's certificate does not verify: ${problem}`, otherIssuer(leaf).hint)
  const lacking = (names: readonly string[]): string[] => [...new Set(names)].filter((san) => !leaf.sans.includes(san))
  // kube-controller-manager signs what was asked for, and a kubelet asks for its Node's addresses alone.
  const byCluster = context.cas.clusterCas.some((ca) => leaf.isSignedBy(ca))
  const dialled = [
    ...(context.cluster.node(spec.name)?.addresses ?? []),
    ...kubelet.nodeIps.filter((ip) => !/^(::|0\.0\.0\.0)$/.test(ip)),
  ]
  const missing = lacking([...dialled, ...(byCluster ? [] : spec.extraSans)])
  if (missing.length > 0) {
    const hint = 'The signer adds extra SANs from its folder, or from the ConfigMap that --kubeconfig keeps up to date.'
    throw new CertletError('san-missing', `the kubelet's certificate lacks ${listed(missing, 5)}`, hint)
  }
  const warning = `with --approve-only its certificate cannot have ${listed(lacking(spec.extraSans), 5)}`
  if (lacking(spec.extraSans).length > 0 && !task.warnings.includes(warning)) task.warnings.push(warning)
}
