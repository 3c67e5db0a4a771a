import type { Server } from 'node:https'
import type { Socket } from 'node:net'
import { codeOf } from '../../lib/errors.js'
import { normalizeName } from '../../lib/x509/names.js'
import { type Limits, sourceRateLimit } from './limits.js'

/** The client's address, without a zone. An IPv4 client of an IPv6 socket gets its IPv4 form. */
export function sourceOf({ remoteAddress = '' }: Socket): string {
  if (!remoteAddress.includes(':')) return remoteAddress
  return normalizeName(remoteAddress.replace(/%.*/, '')) ?? remoteAddress
}

/** Drops a connection past a limit before the TLS handshake, which is the costly part. Returns the open ones. */
export function limitConnections(server: Server, limits: Limits, dropped: (reason: string, source?: string) => void) {
  const sockets = new Set<Socket>()
  const bySource = new Map<string, number>()
  // Twice the request rate, so that a busy client gets a 429 before its connections are dropped.
  const rate = sourceRateLimit(2 * limits.ratePerSource)
  server.maxConnections = limits.connections
  server.on('drop', (peer) => dropped('too-many-connections', peer?.remoteAddress))
  server.prependListener('tlsClientError', (error, socket) => {
    // A TCP health check closes without a handshake, and is not worth a warning.
    if (codeOf(error) !== 'ECONNRESET') dropped(codeOf(error) ?? 'handshake-failed', sourceOf(socket) || undefined)
    socket.destroy()
  })
  server.on('connection', (socket: Socket) => {
    const source = sourceOf(socket)
    const open = bySource.get(source) ?? 0
    if (rate && (open >= limits.connectionsPerSource || rate.take(source) > 0)) {
      dropped('too-many-from-source', source)
      socket.destroy()
      return
    }
    sockets.add(socket)
    bySource.set(source, open + 1)
    socket.once('close', () => {
      sockets.delete(socket)
      const left = (bySource.get(source) ?? 1) - 1
      if (left > 0) bySource.set(source, left)
      else bySource.delete(source)
    })
  })
  return sockets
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
