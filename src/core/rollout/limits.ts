/** A number of nodes, or a share of those in the run. */
export type WindowSize = { nodes: number } | { percent: number }

export const MAX_WINDOW = 64

export function windowOf(size: WindowSize, total: number): number {
  const wanted = 'nodes' in size ? size.nodes : Math.floor((total * size.percent) / 100)
  return Math.min(Math.max(wanted, 1), MAX_WINDOW)
}

/** Runs `work` on every item in order, so many at a time. `work` must not throw. */
export async function inParallel<Item, Result>(
  items: readonly Item[],
  lanes: number,
  work: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const results: Result[] = []
  const queue = items.entries()
  const lane = async (): Promise<void> => {
    for (const [index, item] of queue) results[index] = await work(item)
  }
  await Promise.all(Array.from({ length: Math.min(lanes, items.length) }, lane))
  return results
}
