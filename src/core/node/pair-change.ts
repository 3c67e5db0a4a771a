import { CertletError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import type { Change, StuckFile } from './apply-change.js'
import type { Facts } from './facts.js'
import { refuseUnrestartable } from './guards.js'
import { mustRun, READ_THE_LOG } from './last-restart.js'
import { KubeletProbe, type ServedCertificate, servesChain } from './probe.js'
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
  readonly transaction: Transaction
  readonly #probe: KubeletProbe

  constructor(
    readonly node: RemoteNode,
    private readonly facts: Facts,
    private readonly destination: Destination,
    private readonly restart: boolean,
  ) {
    if (restart) refuseUnrestartable(facts)
    const { generation, chain, isNew = false, key = '' } = destination
    this.#probe = new KubeletProbe(node, facts)
    this.mark = generation
    this.plan = restartPlan(facts, restart)
    this.wasDown = !facts.listener
    this.transaction = {
      kind: 'kubelet',
      shell: { uses: ['pair'] },
      parameters: {
        generation,
        pair_is_new: isNew,
        chain: isNew ? toPem(chain) : '',
        key,
        unsettled: facts.lastRestart.unsettled,
        must_run: mustRun(facts),
      },
      conflict: 'changed-meanwhile',
      expect: [['expect_pair', facts.current], ...(restart ? [['stage_if_kubelet_is_stopped'] as const] : [])],
      files: [{ pair: generation }],
      ...(restart && { activate: [['restart_on_new_pair']], reactivate: [['restart_on_fallback']] }),
      watch: ['kubelet'],
      timeouts: 2,
      replacesUnfinished: true,
      worksOnFullDisk: !isNew,
    }
  }

  async beforeApply(): Promise<void> {
    // Without openssl there may be no route for the proof, and then the change could only be reverted.
    if (this.restart && this.facts.listener && !this.facts.hasOpenssl) await this.#probe.handshake()
  }

  async prove(): Promise<ServedCertificate> {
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

export function restartPlan(facts: Facts, restart: boolean): string[] {
  if (!facts.listener) {
    return [restart && mustRun(facts) ? 'start the kubelet, and prove what it serves' : 'leave the kubelet stopped']
  }
  return [restart ? 'restart the kubelet, and prove what it serves' : 'leave the kubelet on its present certificate']
}
