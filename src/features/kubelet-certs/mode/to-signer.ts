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
import { explainByCsr } from './csr.js'
import { pin } from './extra-args.js'
import { inspectMode, type ModeFacts } from './facts.js'

const SIGNER_NODE = { managedBy: 'signer' } as const
const ALREADY_ON = 'its kubelet has serverTLSBootstrap on already'

/** Reads facts after getting a rollout slot; earlier facts may be stale. */
export async function inspectInSlot(context: Context, node: RemoteNode, task: NodeTask): Promise<ModeFacts> {
  if (!context.dryRun) await task.waitForSlot()
  task.step('looking')
  return inspectMode(node)
}

interface SignerResult extends NodeResult {
  /** What is wrong with the certificate that it has. Unlike an error, this does not keep it from being recorded. */
  problem?: CertletError | undefined
}

/** A kubelet that requests its certificates from the signer, or is about to. */
export class RequestingKubelet {
  constructor(
    private readonly context: Context,
    private readonly node: RemoteNode,
    private readonly task: NodeTask,
    private readonly facts: ModeFacts,
    /** `force` restarts even in a half-done upgrade. `issuer` is the CA that must sign the new certificate. */
    private readonly options: { force: boolean; issuer?: Certificate | undefined },
  ) {
    refuseUnableToRequest(facts, node.settings)
  }

  /** Has it request a new certificate now. The old one comes back if no acceptable one arrives. */
  async renew(): Promise<NodeResult> {
    if (!this.facts.kubelet.serverTlsBootstrap) {
      const hint = 'To turn it on again: certlet node edit NAME --managed-by signer'
      throw new CertletError('not-asking', 'the kubelet has serverTLSBootstrap off, so it asks no signer', hint)
    }
    const result = await this.#restart(this.facts.flagFile.text, 'rotated')
    return { ...result, error: result.error ?? kubeletDownError(this.facts) }
  }

  /** Turns serverTLSBootstrap on, now and after upgrades. The caller records that, unless there is an error. */
  async turnOn(isRecorded: boolean): Promise<SignerResult> {
    const { flagFile, kubelet, lastRestart } = this.facts
    const kept = kubelet.serverTlsBootstrap && !lastRestart.leftDown && (await this.#keepRunning(isRecorded))
    if (kept) return kept
    if (flagFile.obstacle) throw flagFile.obstacle
    return this.#restart(pin(flagFile.text, true), 'changed')
  }

  /** For a kubelet that has serverTLSBootstrap on already. Undefined if it must restart all the same. */
  async #keepRunning(isRecorded: boolean): Promise<SignerResult | undefined> {
    const { node, task, facts } = this
    // A node that was removed and is recorded again looks unfinished too, so no run is said to have been interrupted.
    const isUnfinished = facts.pinned && facts.listener && (!isRecorded || facts.lastRestart.unsettled)
    let proof: ServedCertificate | undefined
    let problem: CertletError | undefined
    try {
      if (facts.listener) proof = await this.#proveRunning()
    } catch (error) {
      // A configuration that is newer than the process may not be what it runs with.
      if (isUnfinished || halfDoneUpgrade(facts)) return undefined
      const { code, message } = asCertletError(error)
      // A kubelet that has no certificate yet may be waiting for the very entry that this run records.
      if (code === 'not-proven') task.warnings.push(`${message} yet; to see when it does: certlet certs status`)
      else problem = new CertletError(code, message, 'Have it ask again: certlet certs rotate --include-signer NAME')
    }
    if (isUnfinished && !this.context.dryRun) await task.watchAgain({ node, units: ['kubelet'] })
    return { ...(await this.#pinFlag(proof, isRecorded)), detail: ALREADY_ON, problem }
  }

  async #proveRunning(): Promise<ServedCertificate> {
    const served = await handshakeIfListening(this.node, this.facts)
    if (!served || !servesChain(served, this.facts.requested))
      throw new CertletError('not-proven', 'the kubelet serves no certificate that it asked for', '')
    this.#check(served)
    return served
  }

  /** The flag goes in even with no restart, or an upgrade would bring back the cluster's setting. */
  async #pinFlag(proof: ServedCertificate | undefined, isRecorded: boolean): Promise<NodeResult> {
    const { node, task, facts } = this
    const { name } = node.spec
    const { text, obstacle } = facts.flagFile
    if (obstacle) task.warnings.push(`an upgrade may turn serverTLSBootstrap off: ${obstacle.message}`)
    const wanted = obstacle ? text : pin(text, true)
    const change =
      wanted === text ? undefined : new ModeChange(node, facts, { bootstrap: true, text: wanted, restart: false })
    if (this.context.dryRun) return { name, outcome: 'not-started', plan: change?.plan ?? [] }
    if (!change) await confirmInterruptedMove(node, facts)
    const applied = change && (await task.apply(change))
    if (applied && applied.state !== 'staged') return resultOf(name, applied, 'changed')
    let outcome: Outcome = facts.listener ? 'changed' : 'installed'
    if (isRecorded && !change) outcome = 'skipped'
    return proof ? resultOf(name, { state: 'proven', proof }, outcome) : { name, outcome }
  }

  /** Restarts the kubelet with this flag file and no certificate, so that it requests one. */
  async #restart(text: string | undefined, outcome: Outcome): Promise<NodeResult> {
    const { context, node, facts } = this
    const { force, issuer } = this.options
    const { name } = node.spec
    if (!force) refuseHalfDoneUpgrade(facts)
    const trusted = issuer ? [issuer] : trustedFor(context, SIGNER_NODE)
    const check = (served: ServedCertificate): void => this.#check(served)
    const change = new ModeChange(node, facts, { bootstrap: true, text, restart: true, trusted, check })
    if (context.dryRun) return { name, outcome: 'not-started', plan: change.plan }
    const restartedAt = Date.now()
    const result = resultOf(name, await this.task.apply(change), outcome)
    if (result.outcome === 'installed')
      return { ...result, detail: 'the kubelet is not running, and will ask when it starts' }
    if (result.error?.code !== 'no-certificate' || !context.cluster.api) return result
    const nodeName = context.cluster.node(name)?.name ?? facts.kubelet.nodeName ?? name
    return { ...result, error: await explainByCsr(context.cluster.api.client, nodeName, restartedAt, result.error) }
  }

  /** Throws if clients would reject the certificate. */
  #check({ chain }: ServedCertificate): void {
    const { context, task } = this
    const { name, extraSans } = this.node.spec
    const { issuer } = this.options
    const [leaf] = chain
    if (issuer && !leaf.isSignedBy(issuer)) throw otherIssuer(leaf)
    const problem = trustProblem(chain, [...trustedFor(context, SIGNER_NODE), ...(issuer ? [issuer] : [])], new Date())
    if (problem !== undefined)
      throw new CertletError(
        'untrusted',
        `the kubelet's certificate does not verify: ${problem}`,
        otherIssuer(leaf).hint,
      )
    const lacking = (names: readonly string[]): string[] =>
      [...new Set(names)].filter((san) => !leaf.sans.includes(san))
    // kube-controller-manager signs what was asked for, and a kubelet asks for its Node's addresses alone.
    const byCluster = context.cas.clusterCas.some((ca) => leaf.isSignedBy(ca))
    const dialled = [
      ...(context.cluster.node(name)?.addresses ?? []),
      ...this.facts.kubelet.nodeIps.filter((ip) => !/^(::|0\.0\.0\.0)$/.test(ip)),
    ]
    const missing = lacking([...dialled, ...(byCluster ? [] : extraSans)])
    if (missing.length > 0) {
      const hint =
        'The signer adds extra SANs from its folder, or from the ConfigMap that --kubeconfig keeps up to date.'
      throw new CertletError('san-missing', `the kubelet's certificate lacks ${listed(missing, 5)}`, hint)
    }
    const warning = `with --approve-only its certificate cannot have ${listed(lacking(extraSans), 5)}`
    if (lacking(extraSans).length > 0 && !task.warnings.includes(warning)) task.warnings.push(warning)
  }
}
