import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../lib/duration.js'
import { asCertletError, CertletError } from '../../lib/errors.js'
import { quoted } from '../../lib/text.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import type { Change, Commitment } from './change.js'
import type { Facts } from './facts.js'
import { refuseUnrestartable } from './guards.js'
import { mustRun, READ_THE_LOG } from './last-restart.js'
import { Probe, type ServedCertificate } from './probe.js'
import { type RemoteNode, wasDropped } from './remote-node.js'
import { badReply, lastLine, type Reply } from './reply.js'
import type { Watched } from './unit-watch.js'

/** The pair that a node is to serve. */
export interface Destination {
  /** Empty for no pair at all: the kubelet then signs its own. */
  generation: string
  chain: readonly Certificate[]
  /** Whether the chain has yet to be written into the generation. */
  isNew?: boolean
  key?: string | undefined
}

// Each of the script's waits: the lock, the restart, and the restart that takes it back.
const SWITCH_STEPS = 3
const RETRY_MS = 200

/** Moves a node to another pair. Rotation, rollback and restore all come through here. */
export class PairChange implements Change<ServedCertificate> {
  readonly plan: string[]
  readonly mark: string
  readonly watched: Watched
  readonly wasDown: boolean
  readonly #probe: Probe
  #settleSeconds = 0
  #fallback: string
  /** What the node's files hold, as of its last reply. */
  #onDisk: readonly Certificate[]

  constructor(
    private readonly node: RemoteNode,
    private readonly facts: Facts,
    private readonly destination: Destination,
    private readonly restart: boolean,
  ) {
    if (restart) refuseUnrestartable(facts)
    this.#probe = new Probe(node, facts)
    this.#fallback = facts.current
    this.#onDisk = facts.installed.chain
    this.mark = destination.generation
    this.plan = restartPlan(facts, restart)
    this.watched = { node, units: ['kubelet'] }
    this.wasDown = !facts.listener
  }

  async commit(settleSeconds = 0): Promise<Commitment> {
    this.#settleSeconds = settleSeconds
    // Without openssl there may be no route for the proof, and then the change could only be undone.
    if (this.restart && this.facts.listener && !this.facts.hasOpenssl) await this.#probe.look()
    try {
      return this.#commitment(await this.#switch(this.facts.current, this.destination))
    } catch (thrown) {
      const error = asCertletError(thrown)
      if (error.code === 'stuck') return { state: 'unknown', cause: error }
      if (wasDropped(error) || ['timeout', 'bad-reply'].includes(error.code)) return this.#afterLosingTouch(error)
      // A script that did not get the lock could not remove the unused key.
      if (this.destination.isNew) await this.node.discard(this.destination.generation)
      throw error
    }
  }

  async prove(): Promise<ServedCertificate> {
    const sighting = await this.#awaitHandshake()
    const expected = this.destination.generation ? this.destination.chain : this.#onDisk
    if (shows(sighting, expected)) return sighting
    const [leaf] = sighting.chain
    const elsewhere = sighting.route === 'direct' && !shows(sighting, this.facts.installed.chain)
    throw new CertletError(
      'not-proven',
      `port ${this.node.settings.kubeletPort} shows another certificate (${quoted(leaf.subject)}, serial ${leaf.serial})`,
      elsewhere
        ? "Check that this port of the target leads to this node's kubelet, and that it reads its pair from pkiDir."
        : 'Check that restartCommand restarts this kubelet, and that it reads its pair from pkiDir.',
    )
  }

  async undo(): Promise<void> {
    const back = { generation: this.#fallback, chain: [] }
    const reply = await this.node.againIfDropped(() => this.#switch(this.destination.generation, back, true))
    if (reply.text('result') === 'reverted') throw this.#trouble(reply)
  }

  async proveUndone(): Promise<void> {
    let sighting = await this.#awaitHandshake()
    if (!shows(sighting, this.#onDisk) && sighting.route === 'direct' && this.#probe.avoidDirect()) {
      sighting = await this.#awaitHandshake()
    }
    if (shows(sighting, this.#onDisk)) return
    throw new CertletError('not-proven', 'the kubelet does not serve the pair that is in its files', READ_THE_LOG)
  }

  async #switch(expected: string, to: Destination, undoing = false): Promise<Reply> {
    const parameters = {
      expected,
      generation: to.generation,
      chain: to.isNew ? toPem(to.chain) : '',
      key: to.key ?? '',
      restart: this.restart,
      undoing,
      unsettled: this.facts.lastRestart.unsettled,
      must_run: mustRun(this.facts),
      settle_seconds: undoing ? 0 : this.#settleSeconds,
      restart_command: this.node.settings.restartCommand,
    }
    const reply = await this.node.run('switch_pair', parameters, SWITCH_STEPS)
    this.#onDisk = reply.certificates('installed')
    return reply
  }

  #commitment(reply: Reply): Commitment {
    this.#fallback = reply.generation('fallback')
    const result = reply.text('result') ?? ''
    if (result === 'restarted') return { state: 'live' }
    if (result === 'installed') return { state: 'staged' }
    if (result === 'reverted') return { state: 'reverted', cause: this.#trouble(reply) }
    throw badReply(`unknown result ${quoted(result)}`)
  }

  /** The script finishes by itself or was killed; either way, a new connection can see how it ended. */
  async #afterLosingTouch(error: CertletError): Promise<Commitment> {
    const unknown = new CertletError(
      error.code,
      `${error.message}, during the commit`,
      'The node finishes the change or undoes it by itself. To see which: certlet certs status NAME',
    )
    if (error.code === 'timeout') return { state: 'unknown', cause: unknown }
    const reached = await this.node.reconnect().then(
      () => true,
      () => false,
    )
    if (!reached) return { state: 'unknown', cause: unknown }
    // A mere look could overtake a first script that has yet to take the lock. Of two commits, only one can happen.
    const again = wasDropped(error) && (await this.#switch(this.facts.current, this.destination).catch(() => undefined))
    if (again) return this.#commitment(again)
    const after = await this.node.history(SWITCH_STEPS).catch(() => undefined)
    if (!after || !this.destination.generation) return { state: 'unknown', cause: unknown }
    this.#onDisk = after.installed.chain
    const wasLive = this.restart && mustRun(this.facts)
    if (after.current === this.destination.generation) {
      if (this.destination.isNew) this.#fallback = after.previous?.generation ?? ''
      return { state: wasLive ? 'live' : 'staged' }
    }
    const cause = new CertletError(error.code, `${unknown.message}, which did not take effect`, 'Run this again.')
    if (wasLive) return { state: 'reverted', cause }
    throw cause
  }

  #trouble(reply: Reply): CertletError {
    return restartTrouble(reply, this.node.options.timeoutMs)
  }

  #awaitHandshake(): Promise<ServedCertificate> {
    return awaitHandshake(this.#probe, this.node.options.timeoutMs)
  }
}

/** Why a restart came to nothing, from the reply of the script that tried it. */
export function restartTrouble(reply: Reply, timeoutMs: number): CertletError {
  const within = `within ${formatDuration(timeoutMs)}`
  const said = reply.text('restart-log') ? `: ${lastLine(reply.text('restart-log') ?? '')}` : ''
  const fixCommand = 'Set restartCommand in certlet.yaml to what restarts the kubelet on this node.'
  switch (reply.text('trouble')) {
    case 'restart-failed':
      return new CertletError('restart-failed', `the restart command failed${said}`, fixCommand)
    case 'restart-hung':
      return new CertletError('restart-failed', `the restart command did not end ${within}`, READ_THE_LOG)
    case 'not-restarted':
      return new CertletError('restart-failed', 'the restart command did not restart the kubelet', fixCommand)
    default:
      return new CertletError('kubelet-not-back', `the kubelet's port was not back ${within}`, READ_THE_LOG)
  }
}

export async function awaitHandshake(probe: Probe, timeoutMs: number): Promise<ServedCertificate> {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    try {
      return await probe.look(Math.max(deadline - Date.now(), RETRY_MS))
    } catch (error) {
      if (Date.now() + 2 * RETRY_MS >= deadline) throw error
      await sleep(RETRY_MS)
    }
  }
}

export function restartPlan(facts: Facts, restart: boolean): string[] {
  if (!facts.listener) {
    return [restart && mustRun(facts) ? 'start the kubelet, and prove what it serves' : 'leave the kubelet stopped']
  }
  return [restart ? 'restart the kubelet, and prove what it serves' : 'leave the kubelet on its present certificate']
}

/**
 * The same leaf means the same names and serial. The rest is compared only for presence: TLS libraries add a root
 * that they know, or drop one.
 */
export function shows(sighting: ServedCertificate, chain: readonly Certificate[]): boolean {
  const [leaf, ...rest] = chain
  const sent = (wanted: Certificate): boolean =>
    wanted.subject === wanted.issuer || sighting.chain.some(({ der }) => der.equals(wanted.der))
  return leaf !== undefined && sighting.chain[0].der.equals(leaf.der) && rest.every(sent)
}
