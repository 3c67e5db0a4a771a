import { textAt } from './json.js'

export interface Handlers<T> {
  /** What to store for an object. If it returns undefined or throws, the object counts as absent. */
  keep(item: unknown): T | undefined
  /** Called for the first list too, and only once `items` shows the change. */
  onChange?(key: string, now: T | undefined, before: T | undefined): void
  /** Called for a failed request, which is retried, and when another handler throws. */
  onError?(error: unknown): void
}

interface Entry<T> {
  key: string
  version: string | undefined
  value: T
}

function keyOf(item: unknown): string {
  return [textAt(item, 'metadata', 'namespace'), textAt(item, 'metadata', 'name')].filter(Boolean).join('/')
}

/** An informer's items. A handler's exception goes to `onError`, and no further. */
export class InformerCache<T> {
  readonly values = new Map<string, T>()
  readonly #versions = new Map<string, string | undefined>()

  constructor(private readonly handlers: Handlers<T>) {}

  entryOf(item: unknown): Entry<T> | undefined {
    const value = this.#guarded(() => this.handlers.keep(item))
    if (value === undefined) return undefined
    return { key: keyOf(item), version: textAt(item, 'metadata', 'resourceVersion'), value }
  }

  /** Replaces all items, and then reports each difference. */
  replace(entries: readonly Entry<T>[]): void {
    const present = new Set(entries.map(({ key }) => key))
    const gone = [...this.values.keys()].filter((key) => !present.has(key))
    const changed = entries.filter(({ key, version }) => !this.values.has(key) || this.#versions.get(key) !== version)
    const reports = [...gone.map((key) => this.#set(key)), ...changed.map((entry) => this.#set(entry.key, entry))]
    for (const report of reports) report()
  }

  apply(type: string | undefined, item: unknown): void {
    if (type === 'DELETED') this.#set(keyOf(item))()
    else if (type === 'ADDED' || type === 'MODIFIED') this.#set(keyOf(item), this.entryOf(item))()
  }

  /** Returns the function that reports the change. */
  #set(key: string, entry?: Entry<T>): () => void {
    const before = this.values.get(key)
    if (entry) {
      this.values.set(key, entry.value)
      this.#versions.set(key, entry.version)
    } else {
      this.values.delete(key)
      this.#versions.delete(key)
    }
    return () => {
      if (entry || before !== undefined) this.#guarded(() => this.handlers.onChange?.(key, entry?.value, before))
    }
  }

  #guarded<R>(handler: () => R): R | undefined {
    try {
      return handler()
    } catch (error) {
      this.handlers.onError?.(error)
      return undefined
    }
  }
}
