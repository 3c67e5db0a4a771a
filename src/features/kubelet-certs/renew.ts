import type { Signer } from '../../core/authority/authority.js'
import { openSigner } from '../../core/authority/signer.js'
import type { Context } from '../../core/context/context.js'
import { ledgerEntry } from '../../core/folder/ledger.js'
import type { NodeSpec } from '../../core/folder/model.js'
import type { Change } from '../../core/node/apply-change.js'
import { lacksBundle } from '../../core/node/ca-files.js'
import type { Facts } from '../../core/node/facts.js'
import { withoutBootstrap } from '../../core/node/guards.js'
import { kubeletDownError } from '../../core/node/last-restart.js'
import { restartPlan } from '../../core/node/pair-change.js'
import { handshakeIfListening, type ServedCertificate } from '../../core/node/probe.js'
import type { Prepared, RemoteNode } from '../../core/node/remote-node.js'
import { type RenewOptions, restartObstacle } from '../../core/node/restart-options.js'
import { INTERRUPTED, proveInterrupted } from '../../core/rollout/interrupted.js'
import type { NodeTask } from '../../core/rollout/node-task.js'
import { type NodeResult, resultOf, summarise } from '../../core/rollout/result.js'
import { asCertletError, type CertletError, codeOf } from '../../lib/errors.js'
import type { Chain } from '../../lib/x509/certificate.js'
import { ClientGuard, loadNewControlPlane } from '../trust/index.js'
import { planCaFiles, syncCaFiles } from './ca-sync.js'
import { type Decision, decide, guard } from './decide.js'
import { installPair } from './install-pair.js'
import { pairAndMode } from './mode/pair-and-mode.js'
import { judgeNeed, type Need, type NeedPolicy, overdueRestart } from './need.js'
import { rememberMachine, rememberPair, reserveNames } from './record.js'

export interface RenewPolicy {
  /** Given, a node that needs nothing is left as it is. */
  onlyIfNeeded?: NeedPolicy | undefined
  /** Records the node, once it is known to hold this folder's certificate. */
  record?: (spec: NodeSpec) => Promise<void>
}

interface Issued extends Decision {
  chain: Chain
}

/** The one path by which a node gets a new key and certificate. */
export class Renewal {
  private constructor(
    private readonly context: Context,
    readonly signer: Signer,
    private readonly options: RenewOptions,
    private readonly policy: RenewPolicy,
    readonly clientGuard = new ClientGuard(context),
  ) {}

  static async open(context: Context, options: RenewOptions, policy: RenewPolicy): Promise<Renewal> {
    return new Renewal(context, await openSigner(context.folder, options.caKeyFile, context.prompter), options, policy)
  }

  async renew(node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    const { dryRun } = this.context
    if (!this.policy.onlyIfNeeded && !dryRun && !task.interrupted) return this.#replace(node, task)
    task.step('looking')
    const facts = await node.inspect()
    const served = await proveInterrupted(node, task, facts)
    const need = served ? undefined : await this.#need(node, facts)
    const keeps = need && !need.renew
    const unwatched = served || (keeps && facts.listener && facts.lastRestart.unsettled)
    if (unwatched && !dryRun && !(await task.kubeletStaysUp(node))) {
      return this.#replace(node, task, 'the kubelet did not stay up after an earlier restart')
    }
    if (served) return this.#complete(node, facts, task, served)
    if (keeps) return this.#keep(node, facts, task, need)
    return dryRun ? this.#plan(node, facts, task, need?.reason) : this.#replace(node, task, need?.reason)
  }

  /** For a kubelet that will read the new pair only after `mode`, whose restart then serves both. */
  async renewAlong(mode: Change<ServedCertificate>, node: RemoteNode, task: NodeTask): Promise<NodeResult> {
    if (!this.context.dryRun) return this.#install(node, task, undefined, mode)
    return this.#plan(node, withoutBootstrap(await node.inspect()), task, undefined, mode.plan)
  }

  async #replace(node: RemoteNode, task: NodeTask, reason?: string): Promise<NodeResult> {
    await task.waitForSlot()
    // The commit of a run that was killed can land between this one's two commands.
    return this.#install(node, task, reason).catch((error: unknown) => {
      if (codeOf(error) !== 'changed-meanwhile') throw error
      // That commit may be the very change that was needed.
      return this.policy.onlyIfNeeded?.issuer ? this.renew(node, task) : this.#install(node, task, reason)
    })
  }

  async #install(
    node: RemoteNode,
    task: NodeTask,
    reason: string | undefined,
    mode?: Change<ServedCertificate>,
  ): Promise<NodeResult> {
    task.step('making a key')
    const prepared = await node.prepare(this.context.folder.settings.keyType)
    if (mode) prepared.facts = withoutBootstrap(prepared.facts)
    const { facts, generation, key } = prepared
    const { chain, choice, restart, detail } = await this.#issue(node, prepared, task, mode !== undefined).catch(
      async (error: unknown) => {
        await node.discard(generation)
        throw error
      },
    )
    const result = await installPair(node, { facts, generation, key, chain, restart: restart && !mode }, (change) =>
      task.apply(mode ? pairAndMode(change, mode) : change),
    )
    if (result.error) return { ...result, leftOut: choice.leftOut }
    const done = { ...result, leftOut: choice.leftOut, detail: detail ?? reason }
    const remember = (): Promise<void> =>
      rememberPair(this.context, node, facts, chain[0], result.outcome === 'rotated')
    const error = (await this.#overdue(node, facts)) ?? this.#leftStopped(facts, task)
    return this.#finish(node, facts, task, { ...done, error }, remember)
  }

  async #issue(
    node: RemoteNode,
    { facts, request, key }: Prepared,
    task: NodeTask,
    changesMode: boolean,
  ): Promise<Issued> {
    const { settings, ledger } = this.context.folder
    const decision = decide(this.context, node, facts, this.options)
    task.warnings.push(...decision.warnings, ...(await this.#guardClients(node, facts, changesMode)))
    if (key) {
      node.requirePrivateInput("the node's key", 'Install openssl on the node.')
      task.warnings.push("the node has no openssl, so its key was made in this machine's memory and sent to it")
    }
    const { names } = decision.choice
    await reserveNames(this.context, node, names)
    const nodeName = node.spec.name
    const chain = await this.signer.authority.issue({
      nodeName,
      request,
      names,
      lifetimeMs: settings.certificateLifetimeMs,
    })
    await ledger.record(ledgerEntry(nodeName, names, chain[0], this.signer.certificate))
    return { ...decision, chain }
  }

  #guardClients(node: RemoteNode, facts: Facts, changesMode: boolean): Promise<string[]> {
    return this.clientGuard.checkNewIssuer(node, facts, {
      ...this.options,
      issuer: this.signer.certificate,
      changesMode,
    })
  }

  async #need(node: RemoteNode, facts: Facts): Promise<Need | undefined> {
    if (!this.policy.onlyIfNeeded) return undefined
    guard(this.context, node, facts, this.options)
    const memory = this.context.folder.state.get(node.spec.name)
    const policy = { ...this.policy.onlyIfNeeded, obstacle: restartObstacle(facts, this.options) }
    return judgeNeed(
      facts,
      await handshakeIfListening(node, facts),
      this.context.sans.expected(node, facts),
      memory,
      policy,
    )
  }

  async #overdue(node: RemoteNode, facts: Facts): Promise<CertletError | undefined> {
    const obstacle = restartObstacle(facts, this.options)
    return obstacle === undefined
      ? undefined
      : overdueRestart(await handshakeIfListening(node, facts), obstacle, new Date())
  }

  /** What is to be said of a kubelet that should run, and that this run does not start. */
  #leftStopped(facts: Facts, task: NodeTask): CertletError | undefined {
    const [{ restart }, { onlyIfNeeded }] = [this.options, this.policy]
    // Only the files were asked for, as by an upgrade that has stopped the kubelet.
    if (!restart && !onlyIfNeeded && !facts.lastRestart.leftDown) return undefined
    const down = kubeletDownError(facts, restart)
    if (!down || !onlyIfNeeded?.issuer) return down
    // Its files are right, and to hold up the change of CA for it would keep the old CA trusted for longer.
    task.warnings.push(down.message)
    return undefined
  }

  /** The certificate stays. The records and the CA files may still be behind, as after a run that was killed. */
  async #keep(node: RemoteNode, facts: Facts, task: NodeTask, { reason, problem }: Need): Promise<NodeResult> {
    const [leaf] = facts.installed.chain
    const certificate = leaf && summarise(leaf)
    const error = problem ?? this.#leftStopped(facts, task)
    const result: NodeResult = { name: node.spec.name, outcome: 'skipped', detail: reason, certificate, error }
    if (this.context.dryRun)
      return { ...result, plan: planCaFiles(this.context, node, facts.ca, this.signer.keyPem).plan }
    return this.#finish(node, facts, task, result, () => rememberMachine(this.context, node, facts))
  }

  /** An interrupted run made the change, and only what follows it is left. */
  async #complete(node: RemoteNode, facts: Facts, task: NodeTask, proof: ServedCertificate): Promise<NodeResult> {
    const { name } = node.spec
    if (this.context.dryRun) return { name, outcome: 'not-started', detail: INTERRUPTED, plan: [] }
    const result = { ...resultOf(name, { state: 'proven', proof }, 'rotated'), detail: INTERRUPTED }
    return this.#finish(node, facts, task, result, () => rememberPair(this.context, node, facts, proof.chain[0], true))
  }

  async #plan(
    node: RemoteNode,
    facts: Facts,
    task: NodeTask,
    reason: string | undefined,
    steps?: readonly string[],
  ): Promise<NodeResult> {
    const { choice, restart, detail, warnings } = decide(this.context, node, facts, this.options)
    warnings.push(...(await this.#guardClients(node, facts, steps !== undefined)))
    node.requireKeyDelivery(facts)
    const files = planCaFiles(this.context, node, facts.ca, this.signer.keyPem)
    task.warnings.push(...warnings, ...files.warnings)
    this.context.sans.owners.set(node.spec.name, choice.names)
    const plan = [
      `issue a certificate for ${choice.names.join(', ')}`,
      ...(steps ?? restartPlan(facts, restart)),
      ...files.plan,
    ]
    const { name } = node.spec
    const error = this.#leftStopped(facts, task)
    return { name, outcome: 'not-started', detail: detail ?? reason, plan, leftOut: choice.leftOut, error }
  }

  /** The records, then the CA files. A failure here is reported, but must not hide what the kubelet now serves. */
  async #finish(
    node: RemoteNode,
    facts: Facts,
    task: NodeTask,
    result: NodeResult,
    remember: () => Promise<void>,
  ): Promise<NodeResult> {
    try {
      await this.policy.record?.(node.spec)
      await remember()
      const fill = this.options.restart && lacksBundle(facts.ca) && (await loadNewControlPlane())
      const ca = fill ? await fill.fillEmptyBundle(this.context, node, facts, task) : facts.ca
      task.warnings.push(...(await syncCaFiles(this.context, node, ca, this.signer.keyPem)))
      return result
    } catch (error) {
      return { ...result, error: asCertletError(error) }
    }
  }
}
