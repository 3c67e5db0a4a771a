import { statSync } from 'node:fs'
import { codeOf } from '../../lib/errors.js'

/** File times come from a coarse clock, so a second write this soon after the first may not change them. */
const SAME_TICK_MS = 20

/** A string that changes whenever one of the files may have changed. */
export function stampOf(paths: readonly string[]): string {
  return paths.map(stampOfFile).join()
}

function stampOfFile(path: string): string {
  try {
    const found = statSync(path, { throwIfNoEntry: false })
    if (!found?.isFile()) return 'none'
    if (Math.abs(Date.now() - found.ctimeMs) < SAME_TICK_MS) return `just written, seen at ${process.hrtime.bigint()}`
    return `${found.ino} ${found.size} ${found.mtimeMs} ${found.ctimeMs}`
  } catch (error) {
    return codeOf(error) ?? 'unreadable'
  }
}

/** Caches what `read` returns until one of the files changes. A failure is not cached. */
export function cachedUntilChanged<T>(paths: readonly string[], read: () => T): () => T {
  let last: { stamp: string; value: T } | undefined
  return () => {
    const stamp = stampOf(paths)
    if (last?.stamp !== stamp) last = { stamp, value: read() }
    return last.value
  }
}
