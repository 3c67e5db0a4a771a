import { errorFields, type Log } from '../../core/service/log.js'
import { MINUTE, SECOND } from '../../lib/duration.js'
import { messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { apiServiceRanges, readClusterInfo, serviceCidrs } from '../../lib/kube/cluster.js'
import { ApiError, ignoreForbiddenOrMissing } from '../../lib/kube/failures.js'
import { Informer } from '../../lib/kube/informer.js'
import { textAt } from '../../lib/kube/json.js'
import { type KubeNode, readNode } from '../../lib/kube/nodes.js'
import { jittered, pause } from '../../lib/poll.js'
import { normalizeName } from '../../lib/x509/names.js'
import { NodeClaims } from './node-claims.js'

type Reserved = Awaited<ReturnType<typeof readReserved>>

/** Keeps track of the cluster's Nodes and reserved names. */
export class ClusterWatch {
  readonly claims = new NodeClaims()
  reserved: Reserved | undefined
  readonly #nodes: Informer<KubeNode>
  readonly #closed = new AbortController()
  #failure = 'the API server has not answered yet'
  #sequence = 0

  constructor(
    private readonly client: KubeClient,
    private readonly log: Log,
  ) {
    this.#nodes = new Informer(client, '/api/v1/nodes', {
      keep: (item) => (normalizeName(textAt(item, 'metadata', 'name') ?? '') ? readNode(item) : undefined),
      onChange: (name, node) => {
        this.claims.set(name, node, this.#sequence)
        // All items of a list get one sequence number, because a list's order does not show who claimed a name first.
        queueMicrotask(() => this.#sequence++)
      },
      onError: (error) => log('warn', 'watch-failed', { resource: 'nodes', ...errorFields(error) }),
    })
    void this.#pollReserved()
  }

  staleReason(): string | undefined {
    const nodes = this.#nodes.staleReason()
    if (nodes !== undefined) return `Nodes: ${nodes}`
    return this.reserved ? undefined : `the Service ranges are not known: ${this.#failure}`
  }

  close(): void {
    this.#closed.abort()
    this.#nodes.close()
  }

  async #pollReserved(): Promise<void> {
    const { signal } = this.#closed
    for (let failures = 0; !signal.aborted; ) {
      try {
        const reserved = await readReserved(this.client, signal)
        const { forbidden } = reserved
        if (forbidden.length > 0 && forbidden.join() !== this.reserved?.forbidden.join()) {
          const message = 'without these resources, the signer may grant a node a Service address or an API endpoint'
          this.log('warn', 'cannot-read', { resources: forbidden, message })
        }
        this.reserved = withEarlierReserved(reserved, this.reserved)
        failures = 0
      } catch (error) {
        if (signal.aborted) return
        this.#failure = messageOf(error)
        this.log('warn', 'watch-failed', { resource: 'servicecidrs', ...errorFields(error) })
        failures++
      }
      await pause(jittered(failures > 0 ? Math.min(50 * 2 ** failures, 5 * SECOND) : MINUTE), signal)
      if (this.#nodes.staleReason() === undefined) this.claims.forgetAbsent()
    }
  }
}

/** An API server that has just started answers 403 until it has read its roles. That must not free a reserved name. */
export function withEarlierReserved(read: Reserved, earlier: Reserved | undefined): Reserved {
  if (!earlier || read.forbidden.length === 0) return read
  return {
    ...read,
    serviceRanges: [...new Set([...earlier.serviceRanges, ...read.serviceRanges])],
    apiEndpoints: [...new Set([...earlier.apiEndpoints, ...read.apiEndpoints])],
  }
}

/**
 * The addresses and names that belong to the cluster and to no node, and the resources that this user may not read.
 * Throws in an outage, which must not look like a cluster with no Services.
 */
async function readReserved(client: KubeClient, signal: AbortSignal) {
  const forbidden = new Set<string>()
  const noteForbidden = (what: string) => (error: unknown) => {
    if (error instanceof ApiError && error.status === 403) forbidden.add(what)
    return ignoreForbiddenOrMissing(error)
  }
  const [ranges, own, info] = await Promise.all([
    serviceCidrs(client, { signal }, noteForbidden('servicecidrs')),
    apiServiceRanges(client, { signal }, noteForbidden('services/kubernetes')),
    // A cluster-info that is not valid YAML names no endpoint.
    readClusterInfo(client)
      .catch(noteForbidden('configmaps/cluster-info'))
      .catch((error) => (error instanceof Error && error.name.startsWith('YAML') ? undefined : Promise.reject(error))),
  ])
  const published = info?.server !== undefined && URL.canParse(info.server) ? new URL(info.server).hostname : ''
  return {
    serviceRanges: [...new Set([...ranges, ...own])],
    apiEndpoints: [client.config.host, published].flatMap((host) => normalizeName(host ?? '') ?? []),
    forbidden: [...forbidden].sort(),
  }
}
