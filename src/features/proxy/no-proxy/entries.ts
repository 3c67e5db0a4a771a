// NO_PROXY entries, and which of them cover others.
import { contains, parseRange, parseRanges, privateBlockOf } from '../../../lib/net/ranges.js'

/** Whether a range could be one Node's podCIDR: private, and at most a /20 or a /64. */
export function isNodePodRange(text: string): boolean {
  const range = parseRange(text)
  return !!range && !!privateBlockOf(range) && range.hostBits <= (range.width === 32 ? 12 : 64)
}

/** Returns a test of whether `list` already covers an entry, by Go's rules. An entry is a host, a range or a domain. */
export function coveredBy(list: readonly string[]): (entry: string) => boolean {
  const ranges = parseRanges(list.filter((entry) => entry.includes('/')))
  const entries = new Set(list)
  return (entry) => {
    if (entries.has(entry)) return true
    const range = parseRange(entry)
    if (range) return ranges.some((outer) => contains(outer, range))
    const name = entry.replace(/:\d+$/, '')
    const has = (host: string): boolean => entries.has(host) || entries.has(host + entry.slice(name.length))
    if (has(name)) return true
    for (let dot = name.indexOf('.'); dot >= 0; dot = name.indexOf('.', dot + 1))
      if (has(name.slice(dot)) || has(name.slice(dot + 1))) return true
    return false
  }
}

/** The entries that `list` does not cover, sorted and without repeats. */
export function uncovered(list: readonly string[], entries: readonly string[]): string[] {
  const covered = coveredBy(list)
  return [...new Set(entries)].filter((entry) => !covered(entry)).sort()
}

/** The bytes that the entries take in NO_PROXY, with their commas. */
export const sizeOf = (entries: readonly string[]): number => entries.reduce((sum, { length }) => sum + length + 1, 0)
