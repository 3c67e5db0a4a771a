// What the signer knows of the cluster, apart from its CSRs.

import { errorFields, type Log } from '../../core/service/log.js'
import { MINUTE, SECOND } from '../../lib/duration.js'
import { messageOf } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type Informer, startInformer } from '../../lib/kube/informer.js'
import { textAt } from '../../lib/kube/json.js'
import { type KubeNode, readNode } from '../../lib/kube/nodes.js'
import { jittered, pause } from '../../lib/kube/pause.js'
import { normalizeName } from '../../lib/x509/names.js'
import { Claims } from './claims.js'
import { type Reserved, readReserved } from './reserved.js'

export class ClusterFacts {
  readonly claims = new Claims()
  reserved: Reserved | undefined
  readonly #nodes: Informer<KubeNode>
  readonly #closed = new AbortController()
  #failure = 'the API server has not answered yet'
  #place = 0

  constructor(
    private readonly client: KubeClient,
    private readonly log: Log,
  ) {
    this.#nodes = startInformer(client, '/api/v1/nodes', {
      keep: (item) => (normalizeName(textAt(item, 'metadata', 'name') ?? '') ? readNode(item) : undefined),
      onChange: (name, node) => {
        this.claims.set(name, node, this.#place)
        // A list is reported in one go, and its order says nothing of who was first.
        queueMicrotask(() => this.#place++)
      },
      onError: (error) => log('warn', 'watch-failed', { resource: 'nodes', ...errorFields(error) }),
    })
    void this.#refresh()
  }

  /** Why nothing may be decided now. */
  trouble(): string | undefined {
    const nodes = this.#nodes.staleReason()
    if (nodes !== undefined) return `Nodes: ${nodes}`
    return this.reserved ? undefined : `the Service ranges are not known: ${this.#failure}`
  }

  close(): void {
    this.#closed.abort()
    this.#nodes.close()
  }

  async #refresh(): Promise<void> {
    const { signal } = this.#closed
    for (let failures = 0; !signal.aborted; ) {
      try {
        const reserved = await readReserved(this.client, signal)
        const { forbidden } = reserved
        if (forbidden.length > 0 && forbidden.join() !== this.reserved?.forbidden.join()) {
          const message = 'without these, fewer Service addresses and API endpoints are known and kept from nodes'
          this.log('warn', 'cannot-read', { resources: forbidden, message })
        }
        this.reserved = reserved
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
