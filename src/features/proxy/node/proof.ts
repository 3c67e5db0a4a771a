import { awaitHandshake, shows } from '../../../core/node/pair-change.js'
import { Probe, type ServedCertificate } from '../../../core/node/probe.js'
import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { Watched } from '../../../core/node/unit-watch.js'
import { CertletError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'
import { type DesiredProxy, type Drift, proxyDrift } from './diff.js'
import { inspectProxy, type ProxyFacts, type UnitFacts } from './facts.js'
import { readsPair } from './guards.js'

export const readTheLog = (unit: string): string => `Read its log on the node: journalctl -u ${unit}`

/** A kubelet is watched by its socket. One that has none yet is held to its process by the proof. */
export function watchedOf(node: RemoteNode, units: readonly string[], serving: boolean): Watched {
  return { node, units: units.filter((unit) => unit !== 'kubelet' || serving) }
}

const notProven = ({ unit, reason }: Drift): CertletError =>
  new CertletError('not-proven', `${unit}: ${reason}`, unit === 'files' ? 'Run this again.' : readTheLog(unit))

/** Judges a node by its running processes and a fresh handshake, against how it was `before`. */
export class ProxyProof {
  /** The units that have another process than before, as last seen. */
  restarted: string[] = []
  readonly #probe: Probe
  #served: ServedCertificate | undefined
  /** The node at the first proof. */
  #proven: ProxyFacts | undefined
  #notBack: string | undefined

  constructor(
    private readonly node: RemoteNode,
    private readonly before: ProxyFacts,
    private readonly wish: DesiredProxy | undefined,
  ) {
    this.#probe = new Probe(node, before)
  }

  /** Refuses to go on where the kubelet could not be seen to serve afterwards. */
  async lookFirst(force: boolean): Promise<void> {
    if (!this.before.listener) return
    try {
      this.#served = await this.#probe.look()
    } catch (error) {
      // One that still waits for its first certificate has nothing to show.
      if (!force && !this.before.kubelet.serverTlsBootstrap) throw error
    }
  }

  /** The node asks its runtimes itself, and says which did not answer after going back. */
  noteReply(reply: Reply): void {
    this.#notBack = reply.text('not-back')
  }

  async shortfall(now: ProxyFacts): Promise<Drift | undefined> {
    return this.#stopped(now) ?? (await proxyDrift(this.node, { ...now, leftovers: false }, this.wish))[0]
  }

  async prove(): Promise<void> {
    const now = await this.#inspect()
    this.#proven ??= now
    const shortfall = (await this.shortfall(now)) ?? this.#startedAnew(now)
    if (shortfall) throw notProven(shortfall)
    await this.#proveServing()
  }

  async proveUndone(restarts: readonly UnitFacts[]): Promise<void> {
    const now = await this.#inspect()
    const stopped = this.#stopped(now)
    if (stopped) throw notProven(stopped)
    if (this.#notBack) throw notProven({ unit: printable(this.#notBack), reason: 'is not back' })
    for (const [path, { text }] of this.before.files) {
      if (now.files.get(path)?.text !== text) throw notProven({ unit: 'files', reason: `${path} is not as it was` })
    }
    for (const { unit, pid, managed, loaded, asFile, fromCertlet } of now.units) {
      if (!restarts.some((was) => was.unit === unit && was.pid !== pid)) continue
      // A process that was behind its files cannot be had again: the earlier files are what counts.
      if (managed && loaded ? !asFile : fromCertlet) throw notProven({ unit, reason: 'lacks its earlier setting' })
    }
    await this.#proveServing()
  }

  async #inspect(): Promise<ProxyFacts> {
    const now = await inspectProxy(this.node)
    const replaced = now.units.filter(({ pid }, index) => pid !== this.before.units[index]?.pid)
    this.restarted = replaced.map(({ unit }) => unit)
    return now
  }

  #startedAnew(now: ProxyFacts): Drift | undefined {
    const anew = now.units.find(({ unit, pid }, index) => this.#ran(unit) && pid !== this.#proven?.units[index]?.pid)
    return anew && { unit: anew.unit, reason: 'was started anew while the node settled' }
  }

  #ran(name: string): boolean {
    return this.before.units.some(({ unit, pid }) => unit === name && pid > 0)
  }

  #stopped(now: ProxyFacts): Drift | undefined {
    const gone = now.units.find(({ unit, state }) => state !== 'running' && this.#ran(unit))
    return gone && { unit: gone.unit, reason: 'no longer runs' }
  }

  async #proveServing(): Promise<void> {
    if (!this.#served) return
    const { settings, options: line } = this.node
    const sighting = await awaitHandshake(this.#probe, line.timeoutMs)
    // A certificate that the kubelet asks for, or keeps elsewhere, may rightly be a new one.
    if (!readsPair(this.before, settings)) return
    if (shows(sighting, this.#served.chain) || shows(sighting, this.before.installed.chain)) return
    const reason = `serves ${quoted(sighting.chain[0].subject)}, which is neither its earlier certificate nor kubelet.crt`
    throw notProven({ unit: 'kubelet', reason })
  }
}
