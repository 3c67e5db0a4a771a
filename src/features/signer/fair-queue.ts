/** Owners take turns, so one with thousands of items delays another by one item. */
export class FairQueue<T> {
  readonly #lanes = new Map<string, Set<T>>()

  add(owner: string, item: T): void {
    this.#lanes.set(owner, (this.#lanes.get(owner) ?? new Set<T>()).add(item))
  }

  take(): T | undefined {
    for (const [owner, lane] of this.#lanes) {
      const [item] = lane
      lane.delete(item as T)
      this.#lanes.delete(owner)
      if (lane.size > 0) this.#lanes.set(owner, lane)
      return item
    }
    return undefined
  }
}
