import type { Authority } from '../authority/authority.js'
import { localAuthority } from '../authority/local.js'
import { readSigningCa, type SigningCa } from '../cluster/ca-store.js'
import { asCertletError } from '../errors.js'
import { refuseForeignCa } from '../node/ca-files.js'
import type { Facts } from '../node/facts.js'
import { checkClock, halfDoneUpgrade, refuseUnmanageable } from '../node/guards.js'
import { PairChange, restartPlan } from '../node/pair-change.js'
import { Probe } from '../node/probe.js'
import type { Prepared, RemoteNode } from '../node/remote-node.js'
import { type NameChoice, refuseWithheld } from '../node/san-policy.js'
import type { Certificate } from '../x509/certificate.js'
import { backdating } from '../x509/issue.js'
import { planCaFiles, syncCaFiles } from './ca-sync.js'
import { refuseSameMachine, rememberMachine, rememberPair, reserveNames } from './memory.js'
import { judgeNeed, type Need, type NeedPolicy } from './need.js'
import { type NodeResult, resultOf, summarise } from './result.js'
import type { Visit } from './roll-out.js'
import type { Run } from './run.js'

export interface RenewOptions {
  caKeyFile: string | undefined
  restart: boolean
  /** Restart even in a half-done upgrade. */
  force: boolean
  replaceCa: boolean
}

export interface RenewPolicy {
  /** Given, a node that needs nothing is left as it is. */
  onlyIfNeeded?: NeedPolicy | undefined
  /** Records the node, once it is known to hold this folder's certificate. */
  record?: () => Promise<void>
}

interface Decision {
  choice: NameChoice
  restart: boolean
  /** Why not, where the kubelet is not restarted. */
  detail: string | undefined
}

/** The one path by which a node gets a new key and certificate. */
export class Renewal {
  readonly #ca: SigningCa
  readonly #authority: Authority

  constructor(
    private readonly run: Run,
    private readonly options: RenewOptions,
    private readonly policy: RenewPolicy = {},
  ) {
    this.#ca = readSigningCa(run.folder.dir, options.caKeyFile)
    this.#authority = localAuthority(this.#ca)
  }

  async renew(node: RemoteNode, visit: Visit): Promise<NodeResult> {
    const { readOnly } = this.run.options
    refuseSameMachine(this.run, node)
    if (!this.policy.onlyIfNeeded && !readOnly) return this.#replace(node, visit)
    visit.step('looking')
    const facts = await node.inspect()
    const need = await this.#need(node, facts)
    if (need && !need.renew) return this.#keep(node, facts, need.reason)
    return readOnly ? this.#plan(node, facts, visit, need?.reason) : this.#replace(node, visit, need?.reason)
  }

  async #replace(node: RemoteNode, visit: Visit, reason?: string): Promise<NodeResult> {
    await visit.takeTurn()
    visit.step('making a key')
    const prepared = await node.prepare(this.run.folder.settings.keyType)
    const { facts, generation, key } = prepared
    const { chain, choice, restart, detail } = await this.#issue(node, prepared, visit).catch(
      async (error: unknown) => {
        await node.discard(generation)
        throw error
      },
    )
    const applied = await visit.apply(new PairChange(node, facts, { generation, chain, key, isNew: true }, restart))
    const result = { ...resultOf(node.spec.name, applied, 'rotated'), leftOut: choice.leftOut }
    if (result.error) return result
    const done = { ...result, certificate: summarise(chain[0]), detail: detail ?? reason }
    return this.#afterwards(done, async () => {
      await this.policy.record?.()
      await rememberPair(this.run, node, facts, chain[0], applied.state === 'proven')
      await syncCaFiles(this.run, node, facts.ca, this.#ca.keyPem)
    })
  }

  async #issue(
    node: RemoteNode,
    { facts, request, key }: Prepared,
    visit: Visit,
  ): Promise<Decision & { chain: [Certificate, ...Certificate[]] }> {
    const { folder } = this.run
    const decision = this.#decide(node, facts, visit)
    if (key) {
      node.requirePrivateInput("the node's key", 'Install openssl on the node.')
      visit.warnings.push("the node has no openssl, so its key was made in this machine's memory and sent to it")
    }
    const { names } = decision.choice
    await reserveNames(this.run, node, names)
    const nodeName = node.spec.name
    const chain = await this.#authority.issue({
      nodeName,
      request,
      names,
      lifetimeMs: folder.settings.certificateLifetimeMs,
    })
    await folder.ledger.record({
      node: nodeName,
      serial: chain[0].serial,
      sans: names,
      issuedAt: new Date().toISOString(),
      notAfter: chain[0].notAfter.toISOString(),
      issuer: this.#ca.certificate.fingerprint,
    })
    return { ...decision, chain }
  }

  #decide(node: RemoteNode, facts: Facts, visit: Visit): Decision {
    this.#guard(node, facts)
    const clock = checkClock(facts, node.spec.role, backdating(this.run.folder.settings.certificateLifetimeMs))
    if (clock) visit.warnings.push(clock)
    const { choice } = this.run.expected(node, facts, facts.kubelet.nodeIps)
    refuseWithheld(choice)
    const { nodeName } = facts.kubelet
    if (nodeName && !choice.names.includes(nodeName)) {
      visit.warnings.push(`its kubelet goes by the name ${nodeName}, which is not in the certificate; see --extra-sans`)
    }
    if (!facts.listener)
      return { choice, restart: false, detail: 'the kubelet is not running, and will serve it when it starts' }
    if (!this.options.restart)
      return { choice, restart: false, detail: 'the kubelet will serve it after its next restart' }
    const halfDone = this.options.force ? undefined : halfDoneUpgrade(facts)
    return { choice, restart: !halfDone, detail: halfDone && `not restarted: ${halfDone}. --force restarts it` }
  }

  #guard(node: RemoteNode, facts: Facts): void {
    refuseUnmanageable(facts, node.settings)
    if (!this.options.replaceCa) refuseForeignCa(facts.ca, this.run.cas)
  }

  async #need(node: RemoteNode, facts: Facts): Promise<Need | undefined> {
    if (!this.policy.onlyIfNeeded) return undefined
    this.#guard(node, facts)
    const served = facts.listener ? await new Probe(node, facts).look().catch(() => undefined) : undefined
    const memory = this.run.folder.memory.get(node.spec.name)
    return judgeNeed(facts, served, this.run.expected(node, facts), memory, this.policy.onlyIfNeeded)
  }

  /** The certificate stays. The records and the CA files may still be behind, as after a run that was killed. */
  async #keep(node: RemoteNode, facts: Facts, detail: string): Promise<NodeResult> {
    const [leaf] = facts.installed.chain
    const result: NodeResult = {
      name: node.spec.name,
      outcome: 'skipped',
      detail,
      certificate: leaf && summarise(leaf),
    }
    if (this.run.options.readOnly)
      return { ...result, plan: planCaFiles(this.run, node, facts.ca, this.#ca.keyPem).plan }
    return this.#afterwards(result, async () => {
      await this.policy.record?.()
      await rememberMachine(this.run, node, facts)
      await syncCaFiles(this.run, node, facts.ca, this.#ca.keyPem)
    })
  }

  #plan(node: RemoteNode, facts: Facts, visit: Visit, reason: string | undefined): NodeResult {
    const { choice, restart, detail } = this.#decide(node, facts, visit)
    this.run.holders.set(node.spec.name, choice.names)
    const plan = [
      `issue a certificate for ${choice.names.join(', ')}`,
      ...restartPlan(facts, restart),
      ...planCaFiles(this.run, node, facts.ca, this.#ca.keyPem).plan,
    ]
    return { name: node.spec.name, outcome: 'not-started', detail: detail ?? reason, plan, leftOut: choice.leftOut }
  }

  /** A failure here is reported, but must not hide what the kubelet now serves. */
  async #afterwards(result: NodeResult, work: () => Promise<void>): Promise<NodeResult> {
    return work().then(
      () => result,
      (error: unknown) => ({ ...result, error: asCertletError(error) }),
    )
  }
}
