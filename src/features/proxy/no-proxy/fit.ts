// Makes the fleet's list short enough. Pure.
import { sizeOf, uncovered } from './cover.js'
import { formatRange, mergeRanges, parseRange, privateBlockOf } from './ranges.js'
import { type Item, type RangeItem, sizeOfItems, widenNames, widenRanges } from './widen.js'

/** Of the part that all nodes share. Linux allows a variable 128 KiB, but every process that inherits it parses it. */
export const MAX_BYTES = 4096

export interface Fitted {
  entries: string[]
  /** Entries that cover more than was asked for. */
  widened: string[]
  /** What was asked for, and is not covered. */
  dropped: string[]
}

/** `kept` stays as it is, even if it alone is past the limit. */
export function fitToLimit(kept: readonly string[], others: readonly string[], limit = MAX_BYTES): Fitted {
  const wanted = uncovered(kept, others)
  const room = limit - sizeOf(kept)
  // Plain addresses while they fit: curl before 7.86 and wget read no CIDR.
  if (sizeOf(wanted) <= room) return { entries: [...kept, ...wanted].sort(), widened: [], dropped: [] }

  const parsed = wanted.map((entry) => ({ entry, range: parseRange(entry) }))
  const names = parsed.flatMap(({ entry, range }) => (range ? [] : { entry, count: 1 }))
  const ranges = mergeRanges(parsed.flatMap(({ range }) => range ?? [])).map((range) => ({
    entry: formatRange(range),
    count: 1,
    range,
  }))
  const items = share(ranges, names, room)
  const chosen = choose(items, room)
  const entries = [...kept, ...chosen.map(({ entry }) => entry)].sort()
  return {
    entries,
    widened: chosen.flatMap(({ entry, count }) => (count > 1 ? entry : [])).sort(),
    dropped: chosen.length < items.length ? uncovered(entries, wanted) : [],
  }
}

/** Addresses and names have half of the room each, and what one does not need goes to the other. */
function share(exactRanges: readonly RangeItem[], exactNames: readonly Item[], room: number): (Item | RangeItem)[] {
  const half = room / 2
  const names = widenNames(exactNames, room - Math.min(sizeOfItems(exactRanges), half))
  const left = room - sizeOfItems(names)
  const ranges = left > 0 ? widenRanges(exactRanges, left) : exactRanges
  if (sizeOfItems(ranges) <= left) return [...ranges, ...widenNames(exactNames, room - sizeOfItems(ranges))]
  // Where something is dropped in any case, the widest ranges would gain only a few names.
  const fewest = widenNames(names, 0)
  return [...widenRanges(exactRanges, Math.max(half, room - sizeOfItems(fewest))), ...fewest]
}

/** First what stands for many, then addresses, since Kubernetes dials those, and of them the private ones. */
function choose(items: readonly (Item | RangeItem)[], room: number): Item[] {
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
