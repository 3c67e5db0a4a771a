import { AsyncLocalStorage } from 'node:async_hooks'
import { resolve } from 'node:path'
import { SECOND } from '../../../lib/duration.js'
import { type SerialQueue, serialQueue } from '../../../lib/serial-queue.js'
import { acquire } from './lock-file.js'

const LOCK_TIMEOUT = 60 * SECOND

const waiting = new Map<string, SerialQueue>()
/** For each folder that is locked now: the queue of nested calls. */
const held = new Map<string, AsyncLocalStorage<SerialQueue>>()

/** Runs `work` while no other process or caller writes to the folder. For short writes only. It may be nested. */
export function withFolderLock<T>(dir: string, work: () => T | Promise<T>, timeoutMs = LOCK_TIMEOUT): Promise<T> {
  const folder = resolve(dir)
  const outer = held.get(folder)
  const nested = outer?.getStore()
  if (outer && nested) return nested(() => runInside(outer, work))

  const nestable = async (): Promise<T> => {
    const context = new AsyncLocalStorage<SerialQueue>()
    held.set(folder, context)
    try {
      return await runInside(context, work)
    } finally {
      held.delete(folder)
      // While enabled, it slows every promise in the process.
      context.disable()
    }
  }
  return withFlatLock(folder, nestable, timeoutMs)
}

/** A cheaper `withFolderLock` that cannot be nested, either inside or around it. */
export function withFlatLock<T>(dir: string, work: () => Promise<T>, timeoutMs = LOCK_TIMEOUT): Promise<T> {
  const folder = resolve(dir)
  const queue = waiting.get(folder) ?? serialQueue()
  waiting.set(folder, queue)
  return queue(async () => {
    const release = await acquire(folder, timeoutMs)
    try {
      return await work()
    } finally {
      release()
    }
  })
}

/** Whether the caller runs inside `withFolderLock`, and so must not wait for anything that is queued behind it. */
export function holdsFolderLock(dir: string): boolean {
  return held.get(resolve(dir))?.getStore() !== undefined
}

async function runInside<T>(context: AsyncLocalStorage<SerialQueue>, work: () => T | Promise<T>): Promise<T> {
  const nested = serialQueue()
  try {
    return await context.run(nested, work)
  } finally {
    // Nested calls that `work` did not await must also end before the lock is released.
    await nested(async () => {})
  }
}
