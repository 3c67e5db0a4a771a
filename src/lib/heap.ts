import { setFlagsFromString } from 'node:v8'

/**
 * V8 lets its heap grow to four times the live data before it collects the garbage. This allows half as much again.
 * Code that is loaded afterwards has no use of its cache, so it pays only in a long run.
 */
export function limitHeapGrowth(): void {
  setFlagsFromString('--heap-growing-percent=50')
}
