import { setTimeout as sleep } from 'node:timers/promises'

/** Sleeps, but no longer than until `signal` aborts. */
export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return sleep(milliseconds, undefined, { signal }).catch(() => undefined)
}

/** Adds up to 50% at random, so that replicas do not act at the same moment. */
export function jittered(milliseconds: number): number {
  return milliseconds * (1 + Math.random() / 2)
}
