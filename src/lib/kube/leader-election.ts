// Leader election with client-go's rules and timing: a Lease of 15 s, renewed every 2 s, given up after 10 s.
import { isDeepStrictEqual } from 'node:util'
import { SECOND } from '../duration.js'
import { jittered, pause } from '../poll.js'
import type { KubeClient } from './client.js'
import { hasStatus } from './failures.js'
import { type KubeObject, leasePath } from './object.js'

const LEASE_MS = 15 * SECOND
const CALL_LIMIT = { timeoutMs: LEASE_MS / 4 }

interface Lease extends KubeObject {
  spec?: {
    holderIdentity?: string
    leaseDurationSeconds?: number
    acquireTime?: string
    renewTime?: string
    leaseTransitions?: number
  }
}

export interface Candidate {
  namespace: string
  name: string
  /** No two running processes may share it. */
  identity: string
  /** Written with each renewal. They replace all annotations under certlet.io/. At a takeover, `left` has the last holder's. */
  annotations(left?: Record<string, string>): Record<string, string>
  /** Called when a request fails or `work` throws. */
  onError?(error: unknown): void
}

/** Runs `work` whenever this process holds the Lease, never twice at once. If it ends by itself, the Lease is released. */
export class LeaderElection {
  readonly #path: string
  readonly #stopped = new AbortController()
  readonly #running: Promise<void>
  #term: AbortController | undefined
  /** Until this time no other process can lead. It leaves a third of the Lease as a margin. */
  #safeUntil = 0
  /** True after a failed write too, which may have taken the Lease before its answer was lost. */
  #mayHold = false
  /** The last record that was seen, and when it was first seen. */
  #seen: { spec: Lease['spec']; at: number } | undefined

  constructor(
    private readonly client: KubeClient,
    private readonly options: Candidate,
    private readonly work: (signal: AbortSignal) => Promise<void>,
  ) {
    this.#path = leasePath(options.namespace, options.name)
    this.#running = this.#campaign()
  }

  isLeader(): boolean {
    return this.#term?.signal.aborted === false && performance.now() < this.#safeUntil
  }

  /** Aborts the work, waits for it, and releases the Lease. */
  stop(): Promise<void> {
    this.#stopped.abort()
    this.#term?.abort()
    return this.#running
  }

  async #campaign(): Promise<void> {
    const { signal } = this.#stopped
    while (!signal.aborted) {
      await this.#tryAcquire()
      const leads = performance.now() < this.#safeUntil && !signal.aborted
      if (leads) await this.#lead()
      // A former leader pauses longer, so that another candidate gets a turn.
      await pause(jittered(LEASE_MS / (leads ? 5 : 20)), signal)
    }
    await this.#release()
  }

  async #lead(): Promise<void> {
    const term = new AbortController()
    const ended = new AbortController()
    this.#term = term
    const renewing = this.#renew(term, ended.signal)
    try {
      await this.work(term.signal)
    } catch (error) {
      if (!term.signal.aborted) this.options.onError?.(error)
    }
    term.abort()
    ended.abort()
    await renewing
    await this.#release()
  }

  /** Continues while aborted work finishes, so that the next leader does not overlap with it. */
  async #renew(term: AbortController, ended: AbortSignal): Promise<void> {
    while (!ended.aborted) {
      const deadline = setTimeout(() => term.abort(), this.#safeUntil - performance.now())
      await pause(2 * SECOND, ended)
      if (!ended.aborted) await this.#tryAcquire()
      clearTimeout(deadline)
      if (performance.now() >= this.#safeUntil) return term.abort()
    }
  }

  /** Takes or renews the Lease, and sets #safeUntil. A failed request leaves that as it was. */
  async #tryAcquire(): Promise<void> {
    // Other candidates time the Lease from when they see the write, which is later than this.
    const began = performance.now()
    try {
      const found = await this.client.find<Lease>(this.#path, CALL_LIMIT)
      const mayTake = !this.#isHeldByOther(found)
      if (mayTake) await this.client.write(this.#path, found, this.#claimed(found), CALL_LIMIT)
      this.#mayHold = mayTake
      this.#safeUntil = mayTake ? began + 10 * SECOND : 0
    } catch (error) {
      if (hasStatus(error, 409)) return
      this.#mayHold = true
      this.options.onError?.(error)
    }
  }

  #claimed(found: Lease | undefined): Lease {
    const { namespace, name, identity, annotations } = this.options
    const lease = found ?? { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata: { namespace, name } }
    const renewTime = microTime()
    const leaseTransitions = found ? (found.spec?.leaseTransitions ?? 0) + 1 : 0
    const isHeld = found?.spec?.holderIdentity === identity
    const own = annotations(isHeld ? undefined : found?.metadata.annotations)
    const acquired = isHeld ? {} : { acquireTime: renewTime, leaseTransitions }
    const leaseDurationSeconds = LEASE_MS / SECOND
    return rewritten(lease, { ...acquired, holderIdentity: identity, leaseDurationSeconds, renewTime }, own)
  }

  /**
   * Clocks differ, so the times in a Lease are never compared with the local one. A deleted Lease counts until it
   * would have expired, because its holder may still be working.
   */
  #isHeldByOther(found: Lease | undefined): boolean {
    if (found && !isDeepStrictEqual(found.spec, this.#seen?.spec))
      this.#seen = { spec: found.spec, at: performance.now() }
    if (!this.#seen) return false
    const { holderIdentity: holder, leaseDurationSeconds: seconds = LEASE_MS / SECOND } = this.#seen.spec ?? {}
    return Boolean(holder) && holder !== this.options.identity && performance.now() < this.#seen.at + seconds * SECOND
  }

  /** Does nothing if another candidate holds the Lease. */
  async #release(): Promise<void> {
    this.#safeUntil = 0
    if (!this.#mayHold) return
    this.#mayHold = false
    const free = { holderIdentity: '', leaseDurationSeconds: 1, renewTime: microTime() }
    const release = (lease: Lease | undefined) =>
      lease?.spec?.holderIdentity === this.options.identity ? rewritten(lease, free, {}) : lease
    await this.client.edit(this.#path, release, CALL_LIMIT).catch((error: unknown) => this.options.onError?.(error))
  }
}

/** Kubernetes takes a MicroTime only with all six digits. */
const microTime = (): string => new Date().toISOString().replace('Z', '000Z')

function rewritten(lease: Lease, spec: Lease['spec'], own: Record<string, string>): Lease {
  const foreign = Object.entries(lease.metadata.annotations ?? {}).filter(([key]) => !key.startsWith('certlet.io/'))
  const annotations = { ...Object.fromEntries(foreign), ...own }
  return { ...lease, metadata: { ...lease.metadata, annotations }, spec: { ...lease.spec, ...spec } }
}
