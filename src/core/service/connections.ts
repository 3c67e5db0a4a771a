import type { Server } from 'node:https'
import type { Socket } from 'node:net'
import { codeOf } from '../../lib/errors.js'
import { normalizeName } from '../../lib/x509/names.js'
import { BURST_SECONDS, type Limits } from './limits.js'
import { RateLimit } from './rate-limit.js'

/** An IPv4 client of an IPv6 socket has its IPv4 address, and no address has a zone. */
export function sourceOf({ remoteAddress = '' }: Socket): string {
  if (!remoteAddress.includes(':')) return remoteAddress
  return normalizeName(remoteAddress.replace(/%.*/, '')) ?? remoteAddress
}

/** The open connections of a server. It turns a new one away before the handshake, which is what costs. */
export class Connections {
  readonly #sockets = new Set<Socket>()
  readonly #bySource = new Map<string, number>()
  readonly #rate: RateLimit | undefined

  constructor(
    server: Server,
    private readonly limits: Limits,
    private readonly dropped: (reason: string, source: string | undefined) => void,
  ) {
    // Twice the rate of requests, so that a client which is merely busy is told to wait, and not cut off.
    const rate = 2 * limits.ratePerSource
    this.#rate = rate > 0 ? new RateLimit(rate, rate * BURST_SECONDS) : undefined
    server.maxConnections = limits.connections
    server.on('drop', (peer) => dropped('too-many-connections', peer?.remoteAddress))
    server.on('connection', (socket: Socket) => this.#admit(socket))
    server.prependListener('tlsClientError', (error, socket) => {
      // A port check hangs up without a word.
      if (codeOf(error) !== 'ECONNRESET') dropped(codeOf(error) ?? 'handshake-failed', sourceOf(socket) || undefined)
      socket.destroy()
    })
  }

  get size(): number {
    return this.#sockets.size
  }

  destroyAll(): void {
    for (const socket of this.#sockets) socket.destroy()
  }

  #admit(socket: Socket): void {
    const source = sourceOf(socket)
    const open = this.#bySource.get(source) ?? 0
    if (this.#rate && (open >= this.limits.connectionsPerSource || this.#rate.take(source) > 0)) {
      this.dropped('too-many-from-source', source)
      socket.destroy()
      return
    }
    this.#sockets.add(socket)
    this.#bySource.set(source, open + 1)
    socket.once('close', () => {
      this.#sockets.delete(socket)
      const left = (this.#bySource.get(source) ?? 1) - 1
      if (left > 0) this.#bySource.set(source, left)
      else this.#bySource.delete(source)
    })
  }
}
