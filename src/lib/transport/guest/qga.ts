import { connectionLost } from '../failures.js'
import type { Transport } from '../transport.js'
import { AgentSocket } from './agent-socket.js'
import { type Agent, guestExec } from './exec.js'
import { openGuest } from './guest.js'

interface Held {
  opening: Promise<AgentSocket>
  users: number
}

/**
 * Guests by their agents' sockets. A socket is held for a whole visit, which keeps other runs off the node as the
 * lease does over SSH; so two lines of one command must share it.
 */
export class Qga {
  readonly #held = new Map<string, Held>()

  constructor(private readonly timeoutMs: number) {}

  async connect(path: string, pin: string | undefined): Promise<Transport> {
    const held = this.#held.get(path) ?? { opening: AgentSocket.open(path, this.timeoutMs), users: 0 }
    this.#held.set(path, held)
    held.users++
    const forget = () => this.#held.get(path) === held && this.#held.delete(path)
    const socket = await held.opening.catch((error: unknown) => {
      forget()
      throw error
    })
    if (socket.closed) {
      forget()
      return this.connect(path, pin)
    }
    let open = true
    const agent: Agent = {
      place: path,
      ask: (request, deadline) => (open ? socket.ask(request, deadline) : Promise.reject(connectionLost())),
    }
    const close = (): void => {
      if (open && --held.users === 0) {
        forget()
        socket.close()
      }
      open = false
    }
    return openGuest(
      {
        place: path,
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
