import { statSync } from 'node:fs'
import { codeOf } from '../../lib/errors.js'

/** File times come from a coarse clock, so a second write this soon after the first may leave them as they were. */
const SAME_TICK_MS = 20
let unsettled = 0

/** A text that differs from the last one whenever one of the files may have changed. */
export function stampOf(paths: readonly string[]): string {
  return paths.map(stampOfFile).join()
}

function stampOfFile(path: string): string {
  try {
    const found = statSync(path, { throwIfNoEntry: false })
    if (!found?.isFile()) return 'none'
    if (Math.abs(Date.now() - found.ctimeMs) < SAME_TICK_MS) return `unsettled ${unsettled++}`
    return `${found.ino} ${found.size} ${found.mtimeMs} ${found.ctimeMs}`
  } catch (error) {
    return codeOf(error) ?? 'unreadable'
  }
}

/** What `read` returns, read again only when one of the files has changed or the last reading threw. */
export function whenChanged<T>(paths: readonly string[], read: () => T): () => T {
  let last: { stamp: string; value: T } | undefined
  return () => {
    const stamp = stampOf(paths)
    if (last?.stamp !== stamp) last = { stamp, value: read() }
    return last.value
  }
}
