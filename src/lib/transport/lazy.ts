export interface Lazy<T> {
  (): Promise<T>
  /** Undefined until the first call. */
  started?: Promise<T>
}

/** Calls `make` on first use, and returns the same promise from then on. */
export function lazy<T>(make: () => Promise<T>): Lazy<T> {
  const get: Lazy<T> = () => {
    get.started ??= make()
    return get.started
  }
  return get
}
