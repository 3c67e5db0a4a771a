import { distance } from 'fastest-levenshtein'

/** "Did you mean x? ", to put before a hint. Empty if no candidate is close to `typed`. */
export function didYouMean(typed: string, candidates: Iterable<string>): string {
  let best: string | undefined
  let bestDistance = Math.max(2, Math.floor(typed.length / 3)) + 1
  for (const candidate of candidates) {
    const steps = distance(typed.toLowerCase(), candidate.toLowerCase())
    if (steps < bestDistance) [best, bestDistance] = [candidate, steps]
  }
  return best === undefined ? '' : `Did you mean ${best}? `
}
