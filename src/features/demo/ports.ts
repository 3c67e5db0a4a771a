import { randomInt } from 'node:crypto'
import { CertletError, codeOf } from '../../lib/errors.js'
import { Listener } from './listener.js'

// Below the ports that Linux (32768 up) and macOS (49152 up) hand out, and below Kubernetes' NodePorts.
const FIRST = 11_000
const BLOCK = 50
const BLOCKS = 380

/**
 * Reserves ports that a node keeps while its daemon is down. The kernel could give a closed ephemeral port to another
 * process, so these come from outside that range, in blocks.
 * Listening on a block's first port keeps other sandboxes out of it.
 */
export class Ports {
  private readonly reservations: Listener[] = []
  private readonly firstBlock = randomInt(BLOCKS)
  private blocksTried = 0
  private free: number[] = []

  /** Opens the listener on a port of its own. One call at a time. */
  async assign(listener: Listener): Promise<void> {
    for (;;) {
      const port = this.free.shift()
      if (port === undefined) await this.reserveBlock()
      else if (await tryOpen(listener, port)) return
    }
  }

  async release(): Promise<void> {
    await Promise.all(this.reservations.map((reservation) => reservation.close()))
  }

  private async reserveBlock(): Promise<void> {
    if (this.blocksTried === BLOCKS) {
      throw new CertletError(
        'no-free-port',
        'the sandbox found no free port',
        'Stop other sandboxes, or use fewer nodes.',
      )
    }
    const start = FIRST + ((this.firstBlock + this.blocksTried++) % BLOCKS) * BLOCK
    const reservation = new Listener((socket) => socket.destroy())
    if (!(await tryOpen(reservation, start))) return
    this.reservations.push(reservation)
    this.free = Array.from({ length: BLOCK - 1 }, (_, index) => start + 1 + index)
  }
}

async function tryOpen(listener: Listener, port: number): Promise<boolean> {
  try {
    await listener.open(port)
    return true
  } catch (error) {
    if (codeOf(error) === 'EADDRINUSE') return false
    throw error
  }
}
