// The lock is a folder that holds one randomly named file, which describes the owner. rename(2) replaces only a missing
// or empty folder, so exactly one process wins. A dead owner's file is removed by its name, so a late process cannot
// remove the winner's file.
import { randomBytes } from 'node:crypto'
import { mkdirSync, readdirSync, readFileSync, renameSync, rmdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import { printable, shellQuote } from '../../../lib/text.js'
import { writeFailure } from '../storage/durable.js'
import { refuseNewerFormat } from '../storage/read-errors.js'
import { HEARTBEAT_TIMEOUT, startHeartbeat, unchangedTimer } from './heartbeat.js'
import { isDead, isRunningHere, type Owner, thisProcess } from './owner.js'

export const LOCK = '.certlet.lock'
const VERSION = 1

interface Holder {
  ticket: string
  owner: Owner
  /** Changes at each heartbeat. Set only if the heartbeat is the only sign that the owner is alive. */
  heartbeat: string | undefined
}

/**
 * Resolves to the function that releases the lock. `timeoutMs` is for each owner, so a moving queue never times out.
 */
export async function acquire(
  dir: string,
  timeoutMs: number,
  heartbeatTimeoutMs = HEARTBEAT_TIMEOUT,
): Promise<() => void> {
  const lock = join(dir, LOCK)
  const heldFor = unchangedTimer()
  // A pod is killed with no chance to clean up, and its successor cannot see its processes.
  const beats = process.env.KUBERNETES_SERVICE_HOST !== undefined
  return take(lock, { beats, heartbeatTimeoutMs }, ({ ticket, owner }) => {
    if (heldFor(ticket) >= timeoutMs) throw busy(lock, owner, timeoutMs)
  })
}

interface LongLockOptions {
  /** The error to throw if the owner is alive, or may be. */
  refusal(owner: Owner): Error
  /** Called if another process took the lock, as after this one was suspended. */
  onLost(): void
  heartbeatTimeoutMs?: number | undefined
}

/** For a lock that is held for a process's lifetime. Waits only to see if an invisible owner still has a heartbeat. */
export function acquireForLong(
  lock: string,
  { refusal, onLost, heartbeatTimeoutMs = HEARTBEAT_TIMEOUT }: LongLockOptions,
): Promise<() => void> {
  let first: string | undefined
  return take(lock, { beats: true, heartbeatTimeoutMs, onLost }, ({ owner, heartbeat }) => {
    first ??= heartbeat
    if (heartbeat === undefined || heartbeat !== first) throw refusal(owner)
  })
}

/** `onHeld` ends the wait by throwing. */
async function take(
  lock: string,
  { beats, heartbeatTimeoutMs, onLost }: { beats: boolean; heartbeatTimeoutMs: number; onLost?: () => void },
  onHeld: (holder: Holder) => void,
): Promise<() => void> {
  const ticket = randomBytes(8).toString('hex')
  const silentFor = unchangedTimer()
  try {
    for (let pause = 2; ; pause = Math.min(pause * 1.5, 100)) {
      const holder = liveHolder(lock)
      if (!holder && claim(lock, ticket, beats)) break
      if (holder?.heartbeat && silentFor(holder.heartbeat) >= heartbeatTimeoutMs)
        rmSync(join(lock, holder.ticket), { force: true })
      else if (holder) onHeld(holder)
      await sleep(pause * (0.5 + Math.random()))
    }
  } catch (error) {
    throw writeFailure(dirname(lock), error)
  }
  const stopBeating = beats ? startHeartbeat(join(lock, ticket), onLost) : undefined
  return () => {
    stopBeating?.()
    release(lock, ticket)
  }
}

function claim(lock: string, ticket: string, beats: boolean): boolean {
  const staged = `${lock}.${ticket}.tmp`
  mkdirSync(staged)
  try {
    writeFileSync(join(staged, ticket), `${JSON.stringify({ version: VERSION, ...thisProcess(), beats })}\n`)
    renameSync(staged, lock)
    return true
  } catch (error) {
    rmSync(staged, { recursive: true, force: true })
    if (['ENOTEMPTY', 'EEXIST'].includes(codeOf(error) ?? '')) return false
    throw error
  }
}

function release(lock: string, ticket: string): void {
  rmSync(join(lock, ticket), { force: true })
  try {
    rmdirSync(lock)
  } catch {
    // The next owner already has it. An empty lock folder is free in any case.
  }
}

/** Also removes the files of dead owners. */
function liveHolder(lock: string): Holder | undefined {
  try {
    for (const ticket of readdirSync(lock)) {
      const owner = readOwner(join(lock, ticket))
      if (owner && !isDead(owner)) {
        const invisible = owner.beats === true && !isRunningHere(owner)
        return { ticket, owner, heartbeat: invisible ? `${ticket} ${statSync(join(lock, ticket)).mtimeMs}` : undefined }
      }
      rmSync(join(lock, ticket), { force: true })
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error
  }
  return undefined
}

/** The file is complete before it becomes the lock. Only a power cut can garble it, and then its owner is dead. */
function readOwner(path: string): (Owner & { beats?: unknown }) | undefined {
  try {
    const owner = JSON.parse(readFileSync(path, 'utf8'))
    refuseNewerFormat(path, owner?.version, VERSION)
    return Number.isInteger(owner?.pid) && owner.pid > 0 ? owner : undefined
  } catch (error) {
    if (error instanceof SyntaxError) return undefined
    throw error
  }
}

function busy(lock: string, owner: Owner, waitedMs: number): CertletError {
  return new CertletError(
    'folder-locked',
    `process ${owner.pid} on ${printable(String(owner.host))} has held the cluster folder's lock for ${formatDuration(waitedMs)} or more`,
    `Wait for that process, or end it. If it is gone, run: rm -r ${shellQuote(lock)}`,
  )
}
