// The lock is a folder that holds one file, named at random, which describes the owner. rename(2) puts a folder only
// where there is none or an empty one, so one taker wins. A dead owner is removed by the name of its file, so a taker
// that comes late cannot remove the winner's.
import { randomBytes } from 'node:crypto'
import { mkdirSync, readdirSync, readFileSync, renameSync, rmdirSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration } from '../duration.js'
import { CertletError, codeOf } from '../errors.js'
import { printable, shellQuote } from '../text.js'
import { writeFailure } from './durable.js'
import { refuseNewerFormat } from './format.js'
import { isDead, type Owner, thisProcess } from './lock-owner.js'

export const LOCK = '.certlet.lock'
const VERSION = 1

/** Resolves to the function that releases the lock. `patienceMs` is for each owner, so a moving queue never times out. */
export async function acquire(dir: string, patienceMs: number): Promise<() => void> {
  const lock = join(dir, LOCK)
  const ticket = randomBytes(8).toString('hex')
  let watched = { ticket: '', since: 0 }
  try {
    for (let pause = 2; ; pause = Math.min(pause * 1.5, 100)) {
      const holder = liveHolder(lock)
      if (!holder && claim(lock, ticket)) return () => release(lock, ticket)
      if (holder && holder.ticket !== watched.ticket) watched = { ticket: holder.ticket, since: performance.now() }
      if (holder && performance.now() - watched.since >= patienceMs) throw busy(lock, holder.owner, patienceMs)
      await sleep(pause * (0.5 + Math.random()))
    }
  } catch (error) {
    throw writeFailure(dir, error)
  }
}

/** For a lock that is held as long as a process runs. Returns the function that releases it, or else who has it. */
export function acquireAtOnce(lock: string): (() => void) | Owner {
  const ticket = randomBytes(8).toString('hex')
  try {
    for (;;) {
      const holder = liveHolder(lock)
      if (holder) return holder.owner
      if (claim(lock, ticket)) return () => release(lock, ticket)
    }
  } catch (error) {
    throw writeFailure(dirname(lock), error)
  }
}

function claim(lock: string, ticket: string): boolean {
  const staged = `${lock}.${ticket}.tmp`
  mkdirSync(staged)
  try {
    writeFileSync(join(staged, ticket), `${JSON.stringify({ version: VERSION, ...thisProcess() })}\n`)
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
function liveHolder(lock: string): { ticket: string; owner: Owner } | undefined {
  try {
    for (const ticket of readdirSync(lock)) {
      const owner = readOwner(join(lock, ticket))
      if (owner && !isDead(owner)) return { ticket, owner }
      rmSync(join(lock, ticket), { force: true })
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error
  }
  return undefined
}

/** The file is whole before it becomes the lock, so only a power cut, which its owner did not outlive, can garble it. */
function readOwner(path: string): Owner | undefined {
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
