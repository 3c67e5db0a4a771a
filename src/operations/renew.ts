import { openSigner, type Signer } from '../authority/signer.js'
import { ledgerEntry } from '../cluster/ledger.js'
import type { NodeSpec } from '../cluster/model.js'
import { asCertletError, type CertletError, codeOf } from '../errors.js'
import { lacksBundle } from '../node/ca-files.js'
import type { Change } from '../node/change.js'
import type { Facts } from '../node/facts.js'
import { withoutBootstrap } from '../node/guards.js'
import { staysDown } from '../node/last-restart.js'
import { pairAndMode } from '../node/pair-and-mode.js'
import { restartPlan } from '../node/pair-change.js'
import { lookIfListening, type Sighting } from '../node/probe.js'
import type { Prepared, RemoteNode } from '../node/remote-node.js'
import type { Certificate } from '../x509/certificate.js'
import { planCaFiles, syncCaFiles } from './ca-sync.js'
import { type Decision, decide, guard, type RenewOptions, restartObstacle } from './decide.js'
import { installPair } from './install-pair.js'
import { INTERRUPTED, proveInterrupted } from './interrupted.js'
import { rememberMachine, rememberPair, reserveNames } from './memory.js'
import { judgeNeed, type Need, type NeedPolicy, overdueRestart } from './need.js'
import { type NodeResult, resultOf, summarise } from './result.js'
import type { Run } from './run.js'
import { guardNewIssuer } from './trust/client-guard.js'
import type { Visit } from './visit.js'

export interface RenewPolicy {
  /** Given, a node that needs nothing is left as it is. */
  onlyIfNeeded?: NeedPolicy | undefined
  /** Records the node, once it is known to hold this folder's certificate. */
  record?: (spec: NodeSpec) => Promise<void>
}

interface Issued extends Decision {
  chain: [Certificate, ...Certificate[]]
}

/** The one path by which a node gets a new key and certificate. */
export class Renewal {
  private constructor(
    private readonly run: Run,
    readonly signer: Signer,
    private readonly options: RenewOptions,
    private readonly policy: RenewPolicy,
  ) {}

  static async open(run: Run, options: RenewOptions, policy: RenewPolicy): Promise<Renewal> {
    return new Renewal(run, await openSigner(run.folder, options.caKeyFile, run.options.prompter), options, policy)
  }

  async renew(node: RemoteNode, visit: Visit): Promise<NodeResult> {
    const { readOnly } = this.run.options
    if (!this.policy.onlyIfNeeded && !readOnly && !visit.interrupted) return this.#replace(node, visit)
    visit.step('looking')
    const facts = await node.inspect()
    const served = await proveInterrupted(node, visit, facts)
    const need = served ? undefined : await this.#need(node, facts)
    const keeps = need && !need.renew
    const unwatched = served || (keeps && facts.listener && facts.lastRestart.unsettled)
    if (unwatched && !readOnly && !(await visit.kubeletStaysUp(node))) {
      return this.#replace(node, visit, 'the kubelet did not stay up after an earlier restart')
    }
    if (served) return this.#complete(node, facts, visit, served)
    if (keeps) return this.#keep(node, facts, visit, need)
    return readOnly ? this.#plan(node, facts, visit, need?.reason) : this.#replace(node, visit, need?.reason)
  }

  /** For a kubelet that will read the new pair only after `mode`, whose restart then serves both. */
  async renewAlong(mode: Change<Sighting>, node: RemoteNode, visit: Visit): Promise<NodeResult> {
    if (!this.run.options.readOnly) return this.#install(node, visit, undefined, mode)
    return this.#plan(node, withoutBootstrap(await node.inspect()), visit, undefined, mode.plan)
  }

  async #replace(node: RemoteNode, visit: Visit, reason?: string): Promise<NodeResult> {
    await visit.takeTurn()
    // The commit of a run that was killed can land between this one's two commands.
    return this.#install(node, visit, reason).catch((error: unknown) => {
      if (codeOf(error) !== 'changed-meanwhile') throw error
      // That commit may be the very change that was needed.
      return this.policy.onlyIfNeeded?.issuer ? this.renew(node, visit) : this.#install(node, visit, reason)
    })
  }

  async #install(
    node: RemoteNode,
    visit: Visit,
    reason: string | undefined,
    mode?: Change<Sighting>,
  ): Promise<NodeResult> {
    visit.step('making a key')
    const prepared = await node.prepare(this.run.folder.settings.keyType)
    if (mode) prepared.facts = withoutBootstrap(prepared.facts)
    const { facts, generation, key } = prepared
    const { chain, choice, restart, detail } = await this.#issue(node, prepared, visit, mode !== undefined).catch(
      async (error: unknown) => {
        await node.discard(generation)
        throw error
      },
    )
    const result = await installPair(node, { facts, generation, key, chain, restart: restart && !mode }, (change) =>
      visit.apply(mode ? pairAndMode(change, mode) : change),
    )
    if (result.error) return { ...result, leftOut: choice.leftOut }
    const done = { ...result, leftOut: choice.leftOut, detail: detail ?? reason }
    const remember = (): Promise<void> => rememberPair(this.run, node, facts, chain[0], result.outcome === 'rotated')
    const error = (await this.#overdue(node, facts)) ?? this.#leftStopped(facts, visit)
    return this.#finish(node, facts, visit, { ...done, error }, remember)
  }

  async #issue(
    node: RemoteNode,
    { facts, request, key }: Prepared,
    visit: Visit,
    changesMode: boolean,
  ): Promise<Issued> {
    const { settings, ledger } = this.run.folder
    const decision = decide(this.run, node, facts, this.options)
    visit.warnings.push(...decision.warnings, ...(await this.#guardClients(node, facts, changesMode)))
    if (key) {
      node.requirePrivateInput("the node's key", 'Install openssl on the node.')
      visit.warnings.push("the node has no openssl, so its key was made in this machine's memory and sent to it")
    }
    const { names } = decision.choice
    await reserveNames(this.run, node, names)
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
    return guardNewIssuer(this.run, node, facts, { ...this.options, issuer: this.signer.certificate, changesMode })
  }

  async #need(node: RemoteNode, facts: Facts): Promise<Need | undefined> {
    if (!this.policy.onlyIfNeeded) return undefined
    guard(this.run, node, facts, this.options)
    const memory = this.run.folder.memory.get(node.spec.name)
    const policy = { ...this.policy.onlyIfNeeded, obstacle: restartObstacle(facts, this.options) }
    return judgeNeed(facts, await lookIfListening(node, facts), this.run.expected(node, facts), memory, policy)
  }

  async #overdue(node: RemoteNode, facts: Facts): Promise<CertletError | undefined> {
    const obstacle = restartObstacle(facts, this.options)
    return obstacle === undefined ? undefined : overdueRestart(await lookIfListening(node, facts), obstacle, new Date())
  }

  /** What is to be said of a kubelet that should run, and that this run does not start. */
  #leftStopped(facts: Facts, visit: Visit): CertletError | undefined {
    const [{ restart }, { onlyIfNeeded }] = [this.options, this.policy]
    // Only the files were asked for, as by an upgrade that has stopped the kubelet.
    if (!restart && !onlyIfNeeded && !facts.lastRestart.leftDown) return undefined
    const down = staysDown(facts, restart)
    if (!down || !onlyIfNeeded?.issuer) return down
    // Its files are right, and to hold up the change of CA for it would keep the old CA trusted for longer.
    visit.warnings.push(down.message)
    return undefined
  }

  /** The certificate stays. The records and the CA files may still be behind, as after a run that was killed. */
  async #keep(node: RemoteNode, facts: Facts, visit: Visit, { reason, problem }: Need): Promise<NodeResult> {
    const [leaf] = facts.installed.chain
    const certificate = leaf && summarise(leaf)
    const error = problem ?? this.#leftStopped(facts, visit)
    const result: NodeResult = { name: node.spec.name, outcome: 'skipped', detail: reason, certificate, error }
    if (this.run.options.readOnly)
      return { ...result, plan: planCaFiles(this.run, node, facts.ca, this.signer.keyPem).plan }
    return this.#finish(node, facts, visit, result, () => rememberMachine(this.run, node, facts))
  }

  /** An interrupted run made the change, and only what follows it is left. */
  async #complete(node: RemoteNode, facts: Facts, visit: Visit, proof: Sighting): Promise<NodeResult> {
    const { name } = node.spec
    if (this.run.options.readOnly) return { name, outcome: 'not-started', detail: INTERRUPTED, plan: [] }
    const result = { ...resultOf(name, { state: 'proven', proof }, 'rotated'), detail: INTERRUPTED }
    return this.#finish(node, facts, visit, result, () => rememberPair(this.run, node, facts, proof.chain[0], true))
  }

  async #plan(
    node: RemoteNode,
    facts: Facts,
    visit: Visit,
    reason: string | undefined,
    steps?: readonly string[],
  ): Promise<NodeResult> {
    const { choice, restart, detail, warnings } = decide(this.run, node, facts, this.options)
    warnings.push(...(await this.#guardClients(node, facts, steps !== undefined)))
    node.requireWayToKey(facts)
    const files = planCaFiles(this.run, node, facts.ca, this.signer.keyPem)
    visit.warnings.push(...warnings, ...files.warnings)
    this.run.holders.set(node.spec.name, choice.names)
    const plan = [
      `issue a certificate for ${choice.names.join(', ')}`,
      ...(steps ?? restartPlan(facts, restart)),
      ...files.plan,
    ]
    const { name } = node.spec
    const error = this.#leftStopped(facts, visit)
    return { name, outcome: 'not-started', detail: detail ?? reason, plan, leftOut: choice.leftOut, error }
  }

  /** The records, then the CA files. A failure here is reported, but must not hide what the kubelet now serves. */
  async #finish(
    node: RemoteNode,
    facts: Facts,
    visit: Visit,
    result: NodeResult,
    remember: () => Promise<void>,
  ): Promise<NodeResult> {
    try {
      await this.policy.record?.(node.spec)
      await remember()
      const fill = this.options.restart && lacksBundle(facts.ca) && (await import('./trust/new-control-plane.js'))
      const ca = fill ? await fill.fillEmptyBundle(this.run, node, facts, visit) : facts.ca
      visit.warnings.push(...(await syncCaFiles(this.run, node, ca, this.signer.keyPem)))
      return result
    } catch (error) {
      return { ...result, error: asCertletError(error) }
    }
  }
}
