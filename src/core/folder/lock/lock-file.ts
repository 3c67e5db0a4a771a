// The lock is a folder that holds one file, named at random, which describes the owner. rename(2) puts a folder only
// where there is none or an empty one, so one taker wins. A dead owner is removed by the name of its file, so a taker
// that comes late cannot remove the winner's.
import { randomBytes } from 'node:crypto'
import { mkdirSync, readdirSync, readFileSync, renameSync, rmdirSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../../../lib/duration.js'
import { CertletError, codeOf } from '../../../lib/errors.js'
import { printable, shellQuote } from '../../../lib/text.js'
import { writeFailure } from '../storage/durable.js'
import { refuseNewerFormat } from '../storage/read-errors.js'
import { beat, SILENCE, stillness } from './heartbeat.js'
import { isDead, isRunningHere, type Owner, thisProcess } from './owner.js'

export const LOCK = '.certlet.lock'
const VERSION = 1

// A pod is killed with no chance to clean up, and its successor can never see its processes.
const IN_POD = process.env.KUBERNETES_SERVICE_HOST !== undefined

interface Holder {
  ticket: string
  owner: Owner
  /** Changes at each beat. Set only where silence is all that can tell of the owner's death. */
  pulse: string | undefined
}

/** Resolves to the function that releases the lock. `patienceMs` is for each owner, so a moving queue never times out. */
export async function acquire(dir: string, patienceMs: number, silenceMs = SILENCE): Promise<() => void> {
  const lock = join(dir, LOCK)
  const heldFor = stillness()
  return take(lock, { beats: IN_POD, silenceMs }, ({ ticket, owner }) => {
    if (heldFor(ticket) >= patienceMs) throw busy(lock, owner, patienceMs)
  })
}

export interface LongHold {
  /** The error for an owner that lives, or may. */
  refusal(owner: Owner): Error
  /** The lock was taken away, as after this process stood still. */
  onLost(): void
  silenceMs?: number | undefined
}

/** For a lock that is held as long as a process runs. It waits only to hear whether an owner out of sight still beats. */
export function acquireForLong(lock: string, { refusal, onLost, silenceMs = SILENCE }: LongHold): Promise<() => void> {
  let first: string | undefined
  return take(lock, { beats: true, silenceMs, onLost }, ({ owner, pulse }) => {
    first ??= pulse
    if (pulse === undefined || pulse !== first) throw refusal(owner)
  })
}

/** `onHeld` ends the wait by throwing. */
async function take(
  lock: string,
  { beats, silenceMs, onLost }: { beats: boolean; silenceMs: number; onLost?: () => void },
  onHeld: (holder: Holder) => void,
): Promise<() => void> {
  const ticket = randomBytes(8).toString('hex')
  const silentFor = stillness()
  try {
    for (let pause = 2; ; pause = Math.min(pause * 1.5, 100)) {
      const holder = liveHolder(lock)
      if (!holder && claim(lock, ticket, beats)) break
      if (holder?.pulse && silentFor(holder.pulse) >= silenceMs) rmSync(join(lock, holder.ticket), { force: true })
      else if (holder) onHeld(holder)
      await sleep(pause * (0.5 + Math.random()))
    }
  } catch (error) {
    throw writeFailure(dirname(lock), error)
  }
  const stopBeating = beats ? beat(join(lock, ticket), onLost) : undefined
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
    // The next owner has moved in already. An empty lock is a free one in any case.
  }
}

/** Removes dead owners on the way. */
function liveHolder(lock: string): Holder | undefined {
  try {
    for (const ticket of readdirSync(lock)) {
      const owner = readOwner(join(lock, ticket))
      if (owner && !isDead(owner)) {
        const unseen = owner.beats === true && !isRunningHere(owner)
        return { ticket, owner, pulse: unseen ? `${ticket} ${statSync(join(lock, ticket)).mtimeMs}` : undefined }
      }
      rmSync(join(lock, ticket), { force: true })
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error
  }
  return undefined
}

/** The file is whole before it becomes the lock, so only a power cut, which its owner did not outlive, can garble it. */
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
