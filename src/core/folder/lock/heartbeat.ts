// Whether a process in another container lives cannot be seen. So an owner that may be judged from there touches its
// file as it goes, and silence stands for its death. No two clocks are compared: the taker only looks for a change.
import { utimesSync } from 'node:fs'
import { SECOND } from '../../../lib/duration.js'
import { codeOf } from '../../../lib/errors.js'

const BEAT = 2 * SECOND
export const SILENCE = 15 * SECOND

/** Returns the function that stops it. `onLost` is called if the file is gone. */
export function beat(path: string, onLost?: () => void): () => void {
  const timer = setInterval(() => {
    try {
      utimesSync(path, new Date(), new Date())
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') return
      clearInterval(timer)
      onLost?.()
    }
  }, BEAT).unref()
  return () => clearInterval(timer)
}

/** Returns a function that says for how long it has been given the same value. */
export function stillness(): (value: string) => number {
  let last: { value: string; since: number } | undefined
  return (value) => {
    if (last?.value !== value) last = { value, since: performance.now() }
    return performance.now() - last.since
  }
}
