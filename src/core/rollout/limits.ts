import pMap from 'p-map'

/** A number of nodes, or a share of those in the run. */
export type WindowSize = { nodes: number } | { percent: number }

export const MAX_WINDOW = 64

export function windowOf(size: WindowSize, total: number): number {
  const wanted = 'nodes' in size ? size.nodes : Math.floor((total * size.percent) / 100)
  return Math.min(Math.max(wanted, 1), MAX_WINDOW)
}

/** Starts `work` on the items in order, so many at a time. `work` must not throw. */
export function inParallel<Item, Result>(
  items: readonly Item[],
  concurrency: number,
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  return pMap(items, work, { concurrency })
}
