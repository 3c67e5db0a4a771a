import { SECOND } from '../../lib/duration.js'
import { codeOf } from '../../lib/errors.js'
import type { Transport } from '../../lib/transport/transport.js'

// Long enough that a command which goes well has ended before the first keepalive.
const SHORTEST_PAUSE_MS = 2 * SECOND

/**
 * Waits for a command that may rightly take several timeouts. A slow script and a dead link look the same,
 * so an empty command is sent now and then, and the wait ends if that gets no answer within one timeout.
 */
export function withKeepalive<T>(transport: Transport, running: Promise<T>, timeoutMs: number): Promise<T> {
  let timer: NodeJS.Timeout | undefined
  let waiting = true
  const silence = new Promise<never>((_, reject) => {
    const schedule = (): void => {
      if (waiting) timer = setTimeout(ping, Math.max(timeoutMs / 3, SHORTEST_PAUSE_MS))
    }
    // A refusal, as from a server that allows one session at a time, is an answer too.
    const ping = (): Promise<void> =>
      transport
        .run(':', timeoutMs)
        .then(schedule, (error) => (codeOf(error) === 'timeout' ? reject(error) : schedule()))
    schedule()
  })
  return Promise.race([running, silence]).finally(() => {
    waiting = false
    clearTimeout(timer)
  })
}
