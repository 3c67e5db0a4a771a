// Shortens the shared NO_PROXY list to its size limit.
import { sizeOf, uncovered } from './cover.js'
import { formatRange, mergeRanges, parseRange, privateBlockOf } from './ranges.js'
import { type Item, type RangeItem, sizeOfItems, widenNames, widenRanges } from './widen.js'

/** The limit of the part that all nodes share. Linux allows 128 KiB, but every process that inherits it parses it. */
export const MAX_BYTES = 4096

export interface Fitted {
  entries: string[]
  /** Entries that cover more than was asked for. */
  widened: string[]
  /** Entries that were asked for and are not covered. */
  dropped: string[]
}

/** Only `others` are widened or dropped. `kept` stays as it is, even if it alone exceeds the limit. */
export function fitToLimit(kept: readonly string[], others: readonly string[], limit = MAX_BYTES): Fitted {
  const wanted = uncovered(kept, others)
  const room = limit - sizeOf(kept)
  // Keep plain addresses while they fit: curl before 7.86 and wget read no CIDR.
  if (sizeOf(wanted) <= room) return { entries: [...kept, ...wanted].sort(), widened: [], dropped: [] }

  const parsed = wanted.map((entry) => ({ entry, range: parseRange(entry) }))
  const names = parsed.flatMap(({ entry, range }) => (range ? [] : { entry, count: 1 }))
  const ranges = mergeRanges(parsed.flatMap(({ range }) => range ?? [])).map((range) => ({
    entry: formatRange(range),
    count: 1,
    range,
  }))
  const items = widenBoth(ranges, names, room)
  const chosen = keepWhatFits(items, room)
  const entries = [...kept, ...chosen.map(({ entry }) => entry)].sort()
  return {
    entries,
    widened: chosen.flatMap(({ entry, count }) => (count > 1 ? entry : [])).sort(),
    dropped: chosen.length < items.length ? uncovered(entries, wanted) : [],
  }
}

/** Addresses and names get half of the room each. Room that one kind does not need goes to the other. */
function widenBoth(exactRanges: readonly RangeItem[], exactNames: readonly Item[], room: number): (Item | RangeItem)[] {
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
function keepWhatFits(items: readonly (Item | RangeItem)[], room: number): Item[] {
  const rankOf = (item: Item | RangeItem): number => {
    if (!('range' in item)) return item.count > 1 ? 0 : 3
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
