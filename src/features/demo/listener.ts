import { once } from 'node:events'
import { createServer, type Socket } from 'node:net'

export const LOOPBACK = '127.0.0.1'

/** A loopback port that can be closed, with all its connections, and opened again. */
export class Listener {
  port = 0
  private readonly sockets = new Set<Socket>()
  private readonly server = createServer({ noDelay: true })

  constructor(serve: (socket: Socket) => void) {
    this.server.on('connection', (socket) => {
      this.sockets.add(socket)
      socket.on('close', () => this.sockets.delete(socket)).on('error', () => {})
      serve(socket)
    })
  }

  async open(port = this.port): Promise<void> {
    if (this.server.listening) return
    await once(this.server.listen(port, LOOPBACK), 'listening')
    this.port = port
  }

  async close(): Promise<void> {
    if (!this.server.listening) return
    const closed = once(this.server.close(), 'close')
    for (const socket of this.sockets) socket.destroy()
    await closed
  }
}
