// Replaces entries with fewer, wider ones, in small steps, until they fit or no step is left.
import { groupBy } from '../../../lib/collections.js'
import { sizeOf } from './cover.js'
import { mayWidenTo } from './names.js'
import { contains, enclosing, formatRange, privateBlockOf, type Range, spanning } from './ranges.js'

export interface Item {
  entry: string
  /** How many of the original entries it replaces. */
  count: number
}

export type RangeItem = Item & { range: Range }

interface Step<T> {
  /** Items with the same key may be joined into one. An item with an empty key stays as it is. */
  groupOf(item: T): string
  join(group: readonly T[]): T | undefined
}

/** The prefix lengths of each step, for IPv4 and IPv6. */
const PRIVATE_STEPS = [
  [30, 120],
  [28, 112],
  [26, 96],
  [24, 64],
  [22, 62],
  [20, 60],
  [18, 58],
  [16, 56],
  [14, 52],
  [12, 48],
  [10, 48],
  [8, 48],
] as const
const PUBLIC_STEPS = PRIVATE_STEPS.slice(0, 4)

/** More names than a single Node may claim, so that no Node can add a domain to every list. */
export const NAMES_FOR_A_DOMAIN = 8

export const sizeOfItems = (items: readonly Item[]): number => sizeOf(items.map(({ entry }) => entry))
const countOf = (items: readonly Item[]): number => items.reduce((sum, { count }) => sum + count, 0)

export function widenRanges(items: readonly RangeItem[], room: number): readonly RangeItem[] {
  const steps = [
    ...PRIVATE_STEPS.map((prefixes) => rangeStep(prefixes, true)),
    ...PUBLIC_STEPS.map((prefixes) => rangeStep(prefixes, false)),
  ]
  return widen(items, steps, room)
}

export function widenNames(items: readonly Item[], room: number): readonly Item[] {
  const deepest = items.reduce((most, { entry }) => Math.max(most, entry.split('.').length), 0)
  const steps = Array.from({ length: Math.max(deepest - 2, 0) }, (_, index) => domainStep(deepest - 1 - index))
  return widen(items, steps, room)
}

function rangeStep([v4, v6]: readonly [number, number], isPrivate: boolean): Step<RangeItem> {
  return {
    groupOf({ range }) {
      const block = privateBlockOf(range)
      const free = Math.min(range.width === 32 ? 32 - v4 : 128 - v6, block?.hostBits ?? range.width)
      const outer = enclosing(range, free)
      if (isPrivate !== !!block || !contains(outer, range)) return ''
      return `${range.width} ${outer.first}`
    },
    join(group) {
      const range = group.map((item) => item.range).reduce(spanning)
      return { entry: formatRange(range), count: countOf(group), range }
    },
  }
}

function domainStep(depth: number): Step<Item> {
  const groupOf = ({ entry }: Item): string => {
    const labels = entry.split('.')
    return labels.length > depth ? labels.slice(-depth).join('.') : ''
  }
  return {
    groupOf,
    join(group) {
      const [domain, count] = [group[0] && groupOf(group[0]), countOf(group)]
      // Names that are bound to a port give a domain that is bound to it too.
      return domain && count >= NAMES_FOR_A_DOMAIN && mayWidenTo(domain.replace(/:\d+$/, ''))
        ? { entry: `.${domain}`, count }
        : undefined
    },
  }
}

/** Within a step, the groups that save most are joined first, and only as many as are needed. */
function widen<T extends Item>(exact: readonly T[], steps: readonly Step<T>[], room: number): readonly T[] {
  const items = new Set(exact)
  let size = sizeOfItems(exact)
  for (const step of steps) {
    if (size <= room) break
    const candidates = [...groupBy([...items], step.groupOf)].flatMap(([key, group]) => {
      const joined = key && group.length > 1 ? step.join(group) : undefined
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
