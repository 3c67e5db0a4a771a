import { distance } from 'fastest-levenshtein'

/** The candidate that `typed` is most likely a slip for, if any is close. */
export function closest(typed: string, candidates: Iterable<string>): string | undefined {
  let best: string | undefined
  let bestDistance = Math.max(2, Math.floor(typed.length / 3)) + 1
  for (const candidate of candidates) {
    const steps = distance(typed.toLowerCase(), candidate.toLowerCase())
    if (steps < bestDistance) [best, bestDistance] = [candidate, steps]
  }
  return best
}

/** "Did you mean x? ", to stand before a hint; or nothing. */
export function didYouMean(typed: string, candidates: Iterable<string>): string {
  const guess = closest(typed, candidates)
  return guess === undefined ? '' : `Did you mean ${guess}? `
}
