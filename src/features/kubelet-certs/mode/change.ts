import type { Change, Commitment } from '../../../core/node/change.js'
import { commitDetached } from '../../../core/node/detached-commit.js'
import { refuseUnrestartable } from '../../../core/node/guards.js'
import { mustRun, READ_THE_LOG } from '../../../core/node/last-restart.js'
import { awaitHandshake, restartTrouble, shows } from '../../../core/node/pair-change.js'
import { lookIfListening, Probe, type ServedCertificate } from '../../../core/node/probe.js'
import { type RemoteNode, wasDropped } from '../../../core/node/remote-node.js'
import { badReply, type Reply } from '../../../core/node/reply.js'
import type { Parameters } from '../../../core/node/script.js'
import type { Watched } from '../../../core/node/unit-watch.js'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { type Certificate, toPem } from '../../../lib/x509/certificate.js'
import { pinnedIn } from './extra-args.js'
import { inspectMode, MAX_FLAG_FILE_BYTES, type ModeFacts } from './facts.js'

/** How a kubelet is to get its certificate. */
export interface Mode {
  /** Whether it asks Kubernetes, or reads kubelet.crt. */
  bootstrap: boolean
  /** What its flag file is to hold. */
  text: string | undefined
  restart: boolean
  /** The CAs of which one must have signed what it gets. */
  trusted?: readonly Certificate[]
  /** Throws if this will not do. */
  judge?(sighting: ServedCertificate): void
}

// The lock, the restart, the wait for a certificate, and the restart that takes it back.
const SWITCH_STEPS = 4

/** Moves a kubelet to or from serverTLSBootstrap. One that is to ask gets no earlier answer to fall back on. */
export class ModeChange implements Change<ServedCertificate> {
  readonly plan: string[] = []
  readonly mark: string
  readonly watched: Watched
  readonly wasDown: boolean
  readonly #probe: Probe
  readonly #restart: boolean
  readonly #edits: boolean
  readonly #asks: boolean
  #dump: string
  #before: ServedCertificate | undefined

  constructor(
    private readonly node: RemoteNode,
    private readonly facts: ModeFacts,
    private readonly mode: Mode,
  ) {
    if (mode.restart) refuseUnrestartable(facts)
    const { flagFile, listener, kubelet } = facts
    this.mark = mode.bootstrap ? 'signer' : 'files'
    this.#probe = new Probe(node, facts)
    this.watched = { node, units: ['kubelet'] }
    this.wasDown = !listener
    this.#restart = mode.restart && mustRun(facts)
    this.#edits = mode.text !== flagFile.text
    this.#asks = mode.bootstrap && (mode.restart || !kubelet.serverTlsBootstrap)
    this.#dump = flagFile.dump
    const flag = this.#flag ? `put ${this.#flag} into` : "take certlet's flag out of"
    if (this.#edits) this.plan.push(`${flag} ${flagFile.path}`)
    if (!listener && !this.#restart) this.plan.push('leave the kubelet stopped')
    else if (this.#restart)
      this.plan.push(
        `restart the kubelet, ${this.#asks ? 'wait for its CSR to be signed, ' : ''}and prove what it serves`,
      )
  }

  get #flag(): string {
    const pinned = pinnedIn(this.mode.text)
    return pinned === undefined ? '' : `--rotate-server-certificates=${pinned}`
  }

  async commit(settleSeconds = 0): Promise<Commitment> {
    if (this.#restart) this.#before = await lookIfListening(this.node, this.facts)
    return commitDetached(this.node, {
      send: () => this.#forward(settleSeconds),
      read: (reply) => this.#commitment(reply),
      find: () => this.#find(),
      stuck: 'mode-stuck',
      disturbs: this.#restart,
    })
  }

  async prove(): Promise<ServedCertificate> {
    const sighting = await awaitHandshake(this.#probe, this.node.options.timeoutMs)
    const { requested, installed } = await inspectMode(this.node)
    const [leaf] = sighting.chain
    const isStale = this.#asks && this.facts.requested[0]?.der.equals(leaf.der)
    if (isStale || !shows(sighting, this.mode.bootstrap ? requested : installed.chain)) {
      const wanted = this.mode.bootstrap ? 'one that the kubelet has just asked for' : 'the one in kubelet.crt'
      throw new CertletError(
        'not-proven',
        `port ${this.node.settings.kubeletPort} shows ${quoted(leaf.subject)}, serial ${leaf.serial}, not ${wanted}`,
        "Check that this port of the target leads to this node's kubelet, and that restartCommand restarts it.",
      )
    }
    this.mode.judge?.(sighting)
    return sighting
  }

  async undo(): Promise<void> {
    const back = (): Promise<Reply> =>
      this.#switch(this.facts.flagFile.text, { undoing: true, put_back: this.#asks, restart: this.#restart })
    await back().catch(async (error: unknown) => {
      if (!wasDropped(error)) throw error
      await this.node.reconnect()
      // If the first one did its work, the file is no longer as expected.
      await back().catch(() => {})
    })
  }

  async proveUndone(): Promise<void> {
    const now = await inspectMode(this.node)
    const { serverTlsBootstrap } = this.facts.kubelet
    if (now.flagFile.text !== this.facts.flagFile.text)
      throw new CertletError('not-proven', `${now.flagFile.path} is not as it was`, READ_THE_LOG)
    // A kubelet that was still waiting for its first certificate has nothing to show.
    if (!this.#before && serverTlsBootstrap && now.listener) return
    const sighting = await awaitHandshake(this.#probe, this.node.options.timeoutMs)
    const inFiles = serverTlsBootstrap ? now.requested : now.installed.chain
    if (shows(sighting, inFiles) || shows(sighting, this.#before?.chain ?? [])) return
    throw new CertletError('not-proven', 'the kubelet does not serve what it did before', READ_THE_LOG)
  }

  #forward(settleSeconds: number): Promise<Reply> {
    const { text, bootstrap, trusted = [] } = this.mode
    const earlier = this.#edits ? (this.facts.flagFile.text ?? '') : ''
    return this.#switch(text, {
      restart: this.#restart,
      settle_seconds: settleSeconds,
      earlier: inOctal(earlier),
      earlier_bytes: earlier.length,
      had_no_file: this.facts.flagFile.text === undefined,
      set_aside: this.#asks,
      awaiting: this.#asks,
      trusted: toPem(trusted),
      wanted_flag: this.#edits ? this.#flag : '',
      keep_date: !this.#restart && bootstrap === this.facts.kubelet.serverTlsBootstrap,
    })
  }

  async #switch(text: string | undefined, how: Parameters): Promise<Reply> {
    const wanted = this.#edits ? (text ?? '') : ''
    const parameters = {
      flag_file: this.#edits ? this.facts.flagFile.path : '',
      expected: this.#edits ? this.#dump : '',
      expected_socket: this.facts.socket,
      wanted: inOctal(wanted),
      wanted_bytes: wanted.length,
      remove_file: text === undefined,
      max_bytes: 2 * MAX_FLAG_FILE_BYTES,
      restart_command: this.node.settings.restartCommand,
      ...{ undoing: false, put_back: false, set_aside: false, awaiting: false, keep_date: false },
      ...{ trusted: '', wanted_flag: '', settle_seconds: 0 },
      ...how,
    }
    const reply = await this.node.run('switch_mode', parameters, SWITCH_STEPS)
    this.#dump = reply.text('flags') ?? this.#dump
    return reply
  }

  #commitment(reply: Reply): Commitment {
    const result = reply.text('result') ?? ''
    if (result === 'restarted') return { state: 'live' }
    if (result === 'installed') return { state: 'staged' }
    if (result === 'reverted') return { state: 'reverted', cause: this.#trouble(reply) }
    throw badReply(`unknown result ${quoted(result)}`)
  }

  async #find(): Promise<Commitment | undefined> {
    const { flagFile, requested } = await inspectMode(this.node)
    this.#dump = flagFile.dump
    const isNew = requested[0] !== undefined && requested[0].fingerprint !== this.facts.requested[0]?.fingerprint
    if (flagFile.text !== this.mode.text || (this.#asks && this.#restart && !isNew)) return undefined
    return { state: this.#restart ? 'live' : 'staged' }
  }

  #trouble(reply: Reply): CertletError {
    const { timeoutMs } = this.node.options
    switch (reply.text('trouble')) {
      case 'no-certificate':
        return new CertletError(
          'no-certificate',
          `the kubelet got no certificate within ${formatDuration(timeoutMs)}`,
          'Is certlet serve signer running? See kubectl get csr, or pass --kubeconfig to be told why.',
        )
      case 'other-issuer':
        return otherIssuer(reply.certificates('refused')[0])
      case 'flag-ignored':
        return new CertletError(
          'flag-ignored',
          `the kubelet did not take its last flag from KUBELET_EXTRA_ARGS in ${this.facts.flagFile.path}`,
          "Have its unit read that file and end its command with $KUBELET_EXTRA_ARGS, as kubeadm's does.",
        )
      default:
        return restartTrouble(reply, timeoutMs)
    }
  }
}

/** For printf. A flag file's text has one character for each byte. */
const inOctal = (text: string): string =>
  [...Buffer.from(text, 'latin1')].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('')

export function otherIssuer(leaf: Certificate | undefined): CertletError {
  return new CertletError(
    'other-issuer',
    `the kubelet was given a certificate from another CA (${quoted(leaf?.issuer ?? 'unknown')})`,
    'Give the signer this CA (certlet pki push), and look for a rival approver (certlet doctor). ' +
      'For --approve-only, first run: certlet trust apply --with-cluster-ca',
  )
}
