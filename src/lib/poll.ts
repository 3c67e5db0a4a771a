import { setTimeout as sleep } from 'node:timers/promises'

/** Sleeps, but no longer than until `signal` aborts. */
export function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return sleep(milliseconds, undefined, { signal }).catch(() => undefined)
}

/** Adds up to 50% at random, so that replicas do not act at the same moment. */
export function jittered(milliseconds: number): number {
  return milliseconds * (1 + Math.random() / 2)
}

export interface Polling {
  timeoutMs: number
  intervalMs: number
  /** Ends the wait early, as the timeout does. */
  signal?: AbortSignal | undefined
}

/** Reads at least once, and again until `isDone` or the timeout. Returns the last value either way. */
export async function pollUntil<T>(
  read: (remainingMs: number) => Promise<T>,
  isDone: (value: T) => boolean,
  { timeoutMs, intervalMs, signal }: Polling,
): Promise<T> {
  const deadline = Date.now() + timeoutMs
  for (;;) {
    const value = await read(Math.max(deadline - Date.now(), intervalMs))
    if (isDone(value) || Date.now() >= deadline || signal?.aborted) return value
    await pause(Math.min(intervalMs, deadline - Date.now()), signal)
  }
}

/** Tries until `attempt` succeeds. At the timeout, throws its last error. */
export async function retryUntil<T>(attempt: (remainingMs: number) => Promise<T>, polling: Polling): Promise<T> {
  const [last] = await pollUntil(
    (remainingMs) => Promise.allSettled([attempt(remainingMs)]),
    ([result]) => result.status === 'fulfilled',
    polling,
  )
  if (last.status === 'rejected') throw last.reason
  return last.value
}
