import type { Socket } from 'node:net'

/**
 * Ends a connection that has gone too long with no request under way. Node's own idle timer starts afresh with every
 * byte, even of a blank line, and does not run for a client that leaves its answer unread.
 */
export class IdleWatch {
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

  async during(socket: Socket, work: () => Promise<void>): Promise<void> {
    const state = this.#watched.get(socket)
    if (state) state.requests++
    await work()
    if (state && --state.requests === 0) this.#watched.get(socket)?.timer.refresh()
  }
}
