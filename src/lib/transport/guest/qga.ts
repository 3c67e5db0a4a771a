import { connectionLost } from '../failures.js'
import type { Transport } from '../transport.js'
import { AgentSocket } from './agent-socket.js'
import { type GuestAgent, guestExec } from './exec.js'
import { openGuest } from './guest.js'

interface SharedSocket {
  opening: Promise<AgentSocket>
  users: number
}

/**
 * Opens guests by their agents' sockets. A socket stays open for all the work on a node, which keeps other runs away
 * as the node's lease does over SSH. So two transports of one command must share it.
 */
export class Qga {
  readonly #sockets = new Map<string, SharedSocket>()

  constructor(private readonly timeoutMs: number) {}

  async connect(path: string, pin: string | undefined): Promise<Transport> {
    const shared = this.#sockets.get(path) ?? { opening: AgentSocket.open(path, this.timeoutMs), users: 0 }
    this.#sockets.set(path, shared)
    shared.users++
    const forget = () => this.#sockets.get(path) === shared && this.#sockets.delete(path)
    const socket = await shared.opening.catch((error: unknown) => {
      forget()
      throw error
    })
    if (socket.closed) {
      forget()
      return this.connect(path, pin)
    }
    let open = true
    const agent: GuestAgent = {
      target: path,
      send: (request, deadline) => (open ? socket.send(request, deadline) : Promise.reject(connectionLost())),
    }
    const close = (): void => {
      if (open && --shared.users === 0) {
        forget()
        socket.close()
      }
      open = false
    }
    return openGuest(
      {
        target: path,
        privateInput: true,
        shell: (input, deadline) =>
          guestExec(agent, { arg: ['-s'], 'input-data': Buffer.from(input).toString('base64') }, deadline),
        close,
      },
      pin,
      this.timeoutMs,
    )
  }
}
