import { CertletError } from '../../lib/errors.js'
import { hostPort } from '../../lib/net/dial.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import type { Change, StuckFile } from './apply-change.js'
import type { Facts } from './facts.js'
import { refuseUnrestartable } from './guards.js'
import { mustRun, READ_THE_LOG } from './last-restart.js'
import { KubeletProbe, type ServedCertificate, servesChain } from './probe.js'
import { canTryReload, KnownReloads } from './reloads.js'
import type { RemoteNode } from './remote-node.js'
import type { Transaction, TransactionReport } from './transaction.js'

/** The pair that a node is to serve. */
export interface Destination {
  /** Empty for no pair at all: the kubelet then signs its own. */
  generation: string
  chain: readonly Certificate[]
  /** Whether the chain has yet to be written into the generation. */
  isNew?: boolean
  key?: string | undefined
}

/** Moves a node to another pair. Rotation, rollback and restore all come through here. */
export class PairChange implements Change<ServedCertificate> {
  readonly plan: string[]
  readonly mark: string
  readonly wasDown: boolean
  readonly #probe: KubeletProbe

  /** With `restart`, the kubelet is to serve the pair now. It is restarted unless it reloads it. */
  constructor(
    readonly node: RemoteNode,
    private readonly facts: Facts,
    private readonly destination: Destination,
    private readonly restart: boolean,
    private readonly reloads = new KnownReloads(),
  ) {
    // A reload is not certain beforehand, and its revert may need a restart too.
    if (restart) refuseUnrestartable(facts)
    this.#probe = new KubeletProbe(node, facts)
    this.mark = destination.generation
    this.plan = restartPlan(facts, restart, destination.generation !== '')
    this.wasDown = !facts.listener
  }

  get expectsReload(): boolean {
    return this.#canTryReload && this.reloads.of(this.facts) === true
  }

  /** Made when it is asked for, since other nodes may have shown meanwhile that this version does not reload. */
  get transaction(): Transaction {
    const { facts, restart } = this
    const { generation, chain, isNew = false, key = '' } = this.destination
    return {
      kind: 'kubelet',
      shell: { uses: ['pair'] },
      parameters: {
        generation,
        pair_is_new: isNew,
        chain: isNew ? toPem(chain) : '',
        key,
        unsettled: facts.lastRestart.unsettled,
        must_run: mustRun(facts),
        pid: facts.kubelet.pid ?? '',
        may_reload: this.#canTryReload && this.reloads.of(facts) !== false,
        listener: hostPort(facts.listener ?? '', this.node.settings.kubeletPort),
      },
      values: { reload: '' },
      conflict: 'changed-meanwhile',
      expect: [['expect_pair', facts.current], ...(restart ? [['stage_if_kubelet_is_stopped'] as const] : [])],
      files: [{ pair: generation }],
      ...(restart && { activate: [['activate_pair']], reactivate: [['reactivate_pair']] }),
      watch: ['kubelet'],
      timeouts: 2,
      replacesUnfinished: true,
      worksOnFullDisk: !isNew,
    }
  }

  get #canTryReload(): boolean {
    return this.restart && this.destination.generation !== '' && canTryReload(this.facts)
  }

  restartedNothing({ values }: TransactionReport): boolean {
    return values.get('reload') === 'done'
  }

  async beforeApply(): Promise<void> {
    // Without openssl there may be no route for the proof, and then the change could only be reverted.
    if (this.restart && this.facts.listener && !this.facts.hasOpenssl) await this.#probe.handshake()
  }

  async prove(report?: TransactionReport): Promise<ServedCertificate> {
    if (report?.values.get('reload')) this.reloads.learn(this.facts, this.restartedNothing(report))
    const served = await this.#probe.awaitHandshake()
    if (servesChain(served, this.destination.generation ? this.destination.chain : await this.#installed()))
      return served
    const [leaf] = served.chain
    const elsewhere = served.route === 'direct' && !servesChain(served, this.facts.installed.chain)
    throw new CertletError(
      'not-proven',
      `port ${this.node.settings.kubeletPort} shows another certificate (${quoted(leaf.subject)}, serial ${leaf.serial})`,
      elsewhere
        ? "Check that this port of the target leads to this node's kubelet, and that it reads its pair from pkiDir."
        : 'Check that restartCommand restarts this kubelet, and that it reads its pair from pkiDir.',
    )
  }

  async proveReverted({ values }: TransactionReport): Promise<void> {
    if (values.get('kept_new_pair')) {
      const cause = 'the kubelet could not be restarted on the earlier pair, so the node keeps the new one'
      throw new CertletError('not-proven', cause, READ_THE_LOG)
    }
    // The kubelet was never restarted.
    if (!values.has('fallback') || values.get('staged')) return
    let served = await this.#probe.awaitHandshake()
    const installed = await this.#installed()
    if (!servesChain(served, installed) && served.route === 'direct' && this.#probe.avoidDirect()) {
      served = await this.#probe.awaitHandshake()
    }
    if (servesChain(served, installed)) return
    throw new CertletError('not-proven', 'the kubelet does not serve the pair that is in its files', READ_THE_LOG)
  }

  stuck({ cause, stderr }: StuckFile): CertletError {
    const message = `${cause.message}, and the earlier pair could not be put back in ${this.node.settings.pkiDir}${stderr}`
    return new CertletError('stuck', message, 'Repair the disk, then run: certlet certs rollback NAME')
  }

  async #installed(): Promise<Certificate[]> {
    return (await this.node.basicFacts()).installed.chain
  }
}

export function restartPlan(facts: Facts, restart: boolean, hasPair = true): string[] {
  if (!facts.listener) {
    return [restart && mustRun(facts) ? 'start the kubelet, and prove what it serves' : 'leave the kubelet stopped']
  }
  if (!restart) return ['leave the kubelet on its present certificate']
  const unless = hasPair && canTryReload(facts) ? ' unless it reloads the pair' : ''
  return [`restart the kubelet${unless}, and prove what it serves`]
}
