import { contains, parseRange, type Range } from './ranges.js'

/** Whether a list sends direct all that an entry would, by Go's rules. The entry may be a range or a domain too. */
export function coveredBy(list: readonly string[]): (entry: string) => boolean {
  const ranges: Range[] = list.filter((entry) => entry.includes('/')).flatMap((entry) => parseRange(entry) ?? [])
  const entries = new Set(list.map((entry) => entry.toLowerCase().replace(/^\*\./, '.')))
  return (entry) => {
    if (entries.has(entry) || entries.has('*')) return true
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

/** The entries that `list` does not cover, sorted, and each once. */
export function uncovered(list: readonly string[], entries: readonly string[]): string[] {
  const covered = coveredBy(list)
  return [...new Set(entries)].filter((entry) => !covered(entry)).sort()
}

/** In the variable, with a comma each. */
export const sizeOf = (entries: readonly string[]): number => entries.reduce((sum, { length }) => sum + length + 1, 0)
