/** Calls `make` once for each value of its first argument, and returns the same result from then on. */
export function memoize<Args extends unknown[], T>(make: (...args: Args) => T): (...args: Args) => T {
  const results = new Map<unknown, T>()
  return (...args) => {
    if (!results.has(args[0])) results.set(args[0], make(...args))
    return results.get(args[0]) as T
  }
}
