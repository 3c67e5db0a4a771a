import { SECOND } from '../duration.js'
import type { KubeClient } from './client.js'
import { ApiError } from './failures.js'
import type { KubeObject } from './object.js'

export interface Lease extends KubeObject {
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
  /** Written with each renewal. They replace all annotations under certlet.io/. */
  annotations(): Record<string, string>
}

const leasesIn = (namespace: string): string => `/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`

export const leasePath = (namespace: string, name: string): string => `${leasesIn(namespace)}/${name}`

/** Kubernetes takes a MicroTime only with all six digits. */
const microTime = (): string => new Date().toISOString().replace('Z', '000Z')

/** One candidate's reads and writes. Clocks differ, so the times in a Lease are never compared with the local one. */
export class LeaseLock {
  readonly #path: string
  readonly #options: { timeoutMs: number }
  /** The last record that was seen, and when it was first seen. */
  #seen: { spec: Lease['spec']; at: number } | undefined

  constructor(
    private readonly client: KubeClient,
    private readonly candidate: Candidate,
    private readonly durationMs: number,
  ) {
    this.#path = leasePath(candidate.namespace, candidate.name)
    this.#options = { timeoutMs: Math.max(durationMs / 4, 2 * SECOND) }
  }

  /** Takes or renews the Lease. "taken" means that another candidate holds it. */
  async tryAcquire(): Promise<'held' | 'taken' | 'conflict'> {
    const { namespace, name, identity, annotations } = this.candidate
    const found = await this.client.find<Lease>(this.#path, this.#options)
    if (this.#isHeldByOther(found)) return 'taken'
    const lease = found ?? { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease', metadata: { namespace, name } }
    const renewTime = microTime()
    const leaseTransitions = found ? (found.spec?.leaseTransitions ?? 0) + 1 : 0
    const acquired = found?.spec?.holderIdentity === identity ? {} : { acquireTime: renewTime, leaseTransitions }
    const leaseDurationSeconds = Math.ceil(this.durationMs / SECOND)
    const spec = { ...acquired, holderIdentity: identity, leaseDurationSeconds, renewTime }
    const wanted = rewritten(lease, spec, annotations())
    try {
      if (found) await this.client.update(this.#path, wanted, this.#options)
      else await this.client.create(leasesIn(namespace), wanted, this.#options)
      return 'held'
    } catch (error) {
      if (error instanceof ApiError && error.status === 409) return 'conflict'
      throw error
    }
  }

  /** Does nothing if another candidate holds the Lease. */
  release(): Promise<void> {
    const free = { holderIdentity: '', leaseDurationSeconds: 1, renewTime: microTime() }
    return this.client.edit<Lease>(
      this.#path,
      (lease) => (lease?.spec?.holderIdentity === this.candidate.identity ? rewritten(lease, free, {}) : lease),
      this.#options,
    )
  }

  /** A deleted Lease counts until it would have expired, because its holder may still be working. */
  #isHeldByOther(found: Lease | undefined): boolean {
    if (found && (!this.#seen || JSON.stringify(found.spec) !== JSON.stringify(this.#seen.spec)))
      this.#seen = { spec: found.spec, at: performance.now() }
    if (!this.#seen) return false
    const { holderIdentity: holder, leaseDurationSeconds: seconds = this.durationMs / SECOND } = this.#seen.spec ?? {}
    return Boolean(holder) && holder !== this.candidate.identity && performance.now() < this.#seen.at + seconds * SECOND
  }
}

function rewritten(lease: Lease, spec: Lease['spec'], own: Record<string, string>): Lease {
  const foreign = Object.entries(lease.metadata.annotations ?? {}).filter(([key]) => !key.startsWith('certlet.io/'))
  const annotations = { ...Object.fromEntries(foreign), ...own }
  return { ...lease, metadata: { ...lease.metadata, annotations }, spec: { ...lease.spec, ...spec } }
}
