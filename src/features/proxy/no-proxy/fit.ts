// Shortens the shared NO_PROXY list to its size limit: entries are replaced by fewer, wider ones, and then dropped.
import { groupBy } from '../../../lib/collections.js'
import {
  contains,
  enclosing,
  formatRange,
  mergeRanges,
  parseRange,
  parseRanges,
  privateBlockOf,
  type Range,
  spanning,
} from '../../../lib/net/ranges.js'
import { sizeOf, uncovered } from './entries.js'
import { mayWidenTo, NAMES_FOR_A_DOMAIN } from './hosts.js'

/** The limit of the part that all nodes share. Linux allows 128 KiB, but every process that inherits it parses it. */
export const MAX_BYTES = 4096
/** The prefix lengths of each step of widening. Public ranges take only the first four steps. */
const IPV4_PREFIXES = [30, 28, 26, 24, 22, 20, 18, 16, 14, 12, 10, 8]
const IPV6_PREFIXES = [120, 112, 96, 64, 62, 60, 58, 56, 52, 48, 48, 48]
const PUBLIC_STEPS = 4

export interface Fitted {
  entries: string[]
  /** Entries that cover more than was asked for. */
  widened: string[]
  /** Entries that were asked for and are not covered. */
  dropped: string[]
}

interface Item {
  entry: string
  /** How many of the original entries it replaces. */
  count: number
  range?: Range
}

/** Gives an item's key in one step of widening. Items with the same key may be joined; an empty key joins nothing. */
type Step = (item: Item) => string

/** Only `others` are widened or dropped. `kept` stays as it is, even if it alone exceeds the limit. */
export function fitToLimit(kept: readonly string[], others: readonly string[], limit = MAX_BYTES): Fitted {
  const wanted = uncovered(kept, others)
  const room = limit - sizeOf(kept)
  // Keep plain addresses while they fit: curl before 7.86 and wget read no CIDR.
  if (sizeOf(wanted) <= room) return { entries: [...kept, ...wanted].sort(), widened: [], dropped: [] }

  const names = wanted.filter((entry) => !parseRange(entry)).map((entry) => ({ entry, count: 1 }))
  const ranges = mergeRanges(parseRanges(wanted)).map((range) => ({ entry: formatRange(range), count: 1, range }))
  const items = widenBoth(ranges, names, room)
  const chosen = keepWhatFits(items, room)
  const entries = [...kept, ...chosen.map(({ entry }) => entry)].sort()
  return {
    entries,
    widened: chosen.flatMap(({ entry, count }) => (count > 1 ? entry : [])).sort(),
    dropped: chosen.length < items.length ? uncovered(entries, wanted) : [],
  }
}

const sizeOfItems = (items: readonly Item[]): number => sizeOf(items.map(({ entry }) => entry))

/** Addresses and names get half of the room each. Room that one kind does not need goes to the other. */
function widenBoth(exactRanges: Item[], exactNames: Item[], room: number): Item[] {
  const half = room / 2
  const names = widenNames(exactNames, room - Math.min(sizeOfItems(exactRanges), half))
  const left = room - sizeOfItems(names)
  const ranges = left > 0 ? widenRanges(exactRanges, left) : exactRanges
  if (sizeOfItems(ranges) <= left) return [...ranges, ...widenNames(exactNames, room - sizeOfItems(ranges))]
  // Entries will be dropped anyway, and widening the ranges further would save only a few names.
  const fewest = widenNames(names, 0)
  return [...widenRanges(exactRanges, Math.max(half, room - sizeOfItems(fewest))), ...fewest]
}

/** Prefers domains, then private addresses, then public ones, then single names: Kubernetes dials by address. */
function keepWhatFits(items: readonly Item[], room: number): Item[] {
  const rankOf = (item: Item): number => {
    if (!item.range) return item.count > 1 ? 0 : 3
    return privateBlockOf(item.range) ? 1 : 2
  }
  let size = 0
  return items
    .map((item) => ({ ...item, rank: rankOf(item) }))
    .sort((a, b) => a.rank - b.rank || b.count - a.count || (a.entry < b.entry ? -1 : 1))
    .filter(({ entry }) => {
      size += sizeOf([entry])
      return size <= room
    })
}

/** Private ranges are widened first, and never beyond their private block. */
function widenRanges(items: Item[], room: number): Item[] {
  const stepOf = (index: number, isPrivate: boolean): Step => {
    return ({ range }) => {
      const block = range && privateBlockOf(range)
      if (!range || isPrivate !== (block !== undefined)) return ''
      const prefix = (range.width === 32 ? IPV4_PREFIXES : IPV6_PREFIXES)[index] ?? range.width
      const outer = enclosing(range, Math.min(range.width - prefix, block?.hostBits ?? range.width))
      return contains(outer, range) ? `${range.width} ${outer.first}` : ''
    }
  }
  const privateSteps = IPV4_PREFIXES.map((_, index) => stepOf(index, true))
  const publicSteps = Array.from({ length: PUBLIC_STEPS }, (_, index) => stepOf(index, false))
  return widen(items, [...privateSteps, ...publicSteps], room)
}

/** The longest domains are tried first. Names that are bound to a port give a domain that is bound to it too. */
function widenNames(items: Item[], room: number): Item[] {
  const steps: Step[] = []
  const deepest = items.reduce((most, { entry }) => Math.max(most, entry.split('.').length), 0)
  for (let depth = deepest - 1; depth >= 2; depth--) {
    steps.push(({ entry }) => (entry.split('.').length > depth ? entry.split('.').slice(-depth).join('.') : ''))
  }
  return widen(items, steps, room)
}

/** One item in place of a group: the smallest range around it, or the domain that is its key. */
function join(key: string, group: readonly Item[]): Item | undefined {
  const count = group.reduce((sum, item) => sum + item.count, 0)
  const ranges = group.flatMap(({ range }) => range ?? [])
  if (ranges.length > 0) {
    const range = ranges.reduce(spanning)
    return { entry: formatRange(range), count, range }
  }
  return count >= NAMES_FOR_A_DOMAIN && mayWidenTo(key.replace(/:\d+$/, '')) ? { entry: `.${key}`, count } : undefined
}

/** Within a step, the groups that save most are joined first, and only as many as are needed. */
function widen(exact: Item[], steps: Step[], room: number): Item[] {
  const items = new Set(exact)
  let size = sizeOfItems(exact)
  for (const step of steps) {
    if (size <= room) break
    const candidates = [...groupBy([...items], step)].flatMap(([key, group]) => {
      const joined = key && group.length > 1 ? join(key, group) : undefined
      return joined ? [{ group, joined, saving: sizeOfItems(group) - sizeOfItems([joined]) }] : []
    })
    candidates.sort((a, b) => b.saving - a.saving || (a.joined.entry < b.joined.entry ? -1 : 1))
    for (const { group, joined, saving } of candidates) {
      if (size <= room) break
      for (const item of group) items.delete(item)
      items.add(joined)
      size -= saving
    }
  }
  return [...items]
}
