import type { RemoteNode } from '../../../core/node/remote-node.js'
import type { Reply } from '../../../core/node/reply.js'
import type { NodeScript } from '../../../core/node/script.js'
import { SECOND } from '../../../lib/duration.js'
import { normalizeName } from '../../../lib/x509/names.js'
import { dateIn } from '../inventory/reported.js'
import source from './lease.sh?raw'

const script = (entry: string): NodeScript => ({ entry, uses: ['lock', 'store'], sources: [source] })

/** A renewal is also how a connection that was lost while idle gets noticed. */
const LONGEST_PAUSE_MS = 10 * SECOND

export type Host = ReturnType<typeof readHost>

function readHost(reply: Reply) {
  return {
    hostname: normalizeName(reply.text('hostname') ?? ''),
    unfinishedSince: dateIn(reply, 'unfinished-since'),
  }
}

export async function describeHost(node: RemoteNode): Promise<Host> {
  return readHost(await node.run(script('describe_host')))
}

/** Keeps other runs off a node until `release`, or until its connection ends. */
export class Lease {
  #timer: NodeJS.Timeout | undefined
  #renewal: Promise<unknown> | undefined

  constructor(private readonly node: RemoteNode) {}

  async take(): Promise<Host> {
    const { node } = this
    const reply = await node.run(script('lease_and_describe_host'))
    node.afterReconnect = script('keep_lease')
    this.#timer = setInterval(() => this.renew(), Math.min(node.options.leaseMs / 3, LONGEST_PAUSE_MS)).unref()
    return readHost(reply)
  }

  async release(): Promise<void> {
    if (!this.#timer) return
    clearInterval(this.#timer)
    this.#timer = undefined
    await this.#renewal
    this.node.afterReconnect = undefined
    // If this fails, the lease ends with the connection.
    await this.node.run(script('release_lease')).catch(() => {})
  }

  /** A failure needs no report: if another run has taken the lease, the node refuses this one's next change. */
  async renew(): Promise<void> {
    if (!this.#timer) return
    this.#renewal ??= this.node
      .run(script('keep_lease'))
      .catch(() => {})
      .finally(() => {
        this.#renewal = undefined
      })
    await this.#renewal
  }
}

/** Records that a renewal is under way. A resumed one keeps the earlier time. */
export const markStarted = (node: RemoteNode, keepEarlier: boolean): Promise<unknown> =>
  node.run(script('mark_started'), { keep_earlier: keepEarlier })

export const markFinished = (node: RemoteNode): Promise<unknown> => node.run(script('mark_finished'))
