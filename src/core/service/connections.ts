import type { Server } from 'node:https'
import type { Socket } from 'node:net'
import { codeOf } from '../../lib/errors.js'
import { normalizeName } from '../../lib/x509/names.js'
import { type Limits, type RateLimit, sourceRateLimit } from './limits.js'

/** The client's address, without a zone. An IPv4 client of an IPv6 socket gets its IPv4 form. */
export function sourceOf({ remoteAddress = '' }: Socket): string {
  if (!remoteAddress.includes(':')) return remoteAddress
  return normalizeName(remoteAddress.replace(/%.*/, '')) ?? remoteAddress
}

/** Limits a server's open connections. It drops a connection before the TLS handshake, which is the costly part. */
export class Connections {
  readonly #sockets = new Set<Socket>()
  readonly #bySource = new Map<string, number>()
  readonly #rate: RateLimit | undefined

  constructor(
    server: Server,
    private readonly limits: Limits,
    private readonly dropped: (reason: string, source: string | undefined) => void,
  ) {
    // Twice the request rate, so that a busy client gets a 429 before its connections are dropped.
    this.#rate = sourceRateLimit(2 * limits.ratePerSource)
    server.maxConnections = limits.connections
    server.on('drop', (peer) => dropped('too-many-connections', peer?.remoteAddress))
    server.on('connection', (socket: Socket) => this.#admit(socket))
    server.prependListener('tlsClientError', (error, socket) => {
      // A TCP health check closes without a handshake, and is not worth a warning.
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

/**
 * Closes a connection that has had no request in flight for too long. Node's own idle timer is not enough: any byte
 * restarts it, even a blank line, and it does not run while a client leaves a response unread.
 */
export class IdleTimeout {
  readonly #watched = new WeakMap<Socket, { requests: number; timer: NodeJS.Timeout }>()

  constructor(private readonly limitMs: number) {}

  add(socket: Socket): void {
    const timer = setTimeout(() => this.#watched.get(socket)?.requests || socket.destroy(), this.limitMs)
    this.#watched.set(socket, { requests: 0, timer })
    socket.once('close', () => {
      clearTimeout(timer)
      this.#watched.delete(socket)
    })
  }

  async pauseDuring(socket: Socket, work: () => Promise<void>): Promise<void> {
    const state = this.#watched.get(socket)
    if (state) state.requests++
    await work()
    if (state && --state.requests === 0) this.#watched.get(socket)?.timer.refresh()
  }
}
