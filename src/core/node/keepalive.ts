import { setTimeout as sleep } from 'node:timers/promises'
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
  const finished = new AbortController()
  async function pingUntilSilent(): Promise<never> {
    for (;;) {
      await sleep(Math.max(timeoutMs / 3, SHORTEST_PAUSE_MS), undefined, { signal: finished.signal })
      // A refusal, as from a server that allows one session at a time, is an answer too.
      await transport.run(':', timeoutMs).catch((error: unknown) => {
        if (codeOf(error) === 'timeout') throw error
      })
    }
  }
  return Promise.race([running, pingUntilSilent()]).finally(() => finished.abort())
}
