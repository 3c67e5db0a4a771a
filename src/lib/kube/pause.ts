import { setTimeout as sleep } from 'node:timers/promises'

/** Sleeps, but no longer than until `signal` aborts. */
export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return sleep(milliseconds, undefined, { signal }).catch(() => undefined)
}

/** Up to half as much again, so that replicas do not fall into step. */
export function jittered(milliseconds: number): number {
  return milliseconds * (1 + Math.random() / 2)
}
