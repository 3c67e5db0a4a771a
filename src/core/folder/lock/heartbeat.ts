// A process in another container cannot be seen. So such a lock owner touches its file regularly, and counts as dead
// when that stops. No clocks are compared: the waiting process only looks for a change.
import { utimesSync } from 'node:fs'
import { SECOND } from '../../../lib/duration.js'
import { codeOf } from '../../../lib/errors.js'

const HEARTBEAT_INTERVAL = 2 * SECOND
export const HEARTBEAT_TIMEOUT = 15 * SECOND

/** Returns the function that stops it. `onLost` is called if the file is gone. */
export function startHeartbeat(path: string, onLost?: () => void): () => void {
  const timer = setInterval(() => {
    try {
      utimesSync(path, new Date(), new Date())
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') return
      clearInterval(timer)
      onLost?.()
    }
  }, HEARTBEAT_INTERVAL).unref()
  return () => clearInterval(timer)
}

/** Returns a function that tells for how many milliseconds it has been called with the same value. */
export function unchangedTimer(): (value: string) => number {
  let last: { value: string; since: number } | undefined
  return (value) => {
    if (last?.value !== value) last = { value, since: performance.now() }
    return performance.now() - last.since
  }
}
