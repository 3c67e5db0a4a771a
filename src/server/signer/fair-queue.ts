/** Owners take turns, so one with thousands of items delays another by one item. */
export class FairQueue<T> {
  readonly #lanes = new Map<string, Set<T>>()

  add(owner: string, item: T): void {
    this.#lanes.set(owner, (this.#lanes.get(owner) ?? new Set<T>()).add(item))
  }

  remove(owner: string, item: T): void {
    const lane = this.#lanes.get(owner)
    if (lane?.delete(item) && lane.size === 0) this.#lanes.delete(owner)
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
