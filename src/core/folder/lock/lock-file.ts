// The lock is a folder that holds one randomly named file, which describes the owner. rename(2) replaces only a missing
// or empty folder, so exactly one process wins. A dead owner's file is removed by its name, so a late process cannot
// remove the winner's file.
//
// A process in another container cannot be seen. So such an owner touches its file regularly, and counts as dead when
// that stops. No clocks are compared: the waiting process only looks for a change.
import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { formatDuration, SECOND } from '../../../lib/duration.js'
import { CertletError, codeOf, tryOr } from '../../../lib/errors.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable, shellQuote } from '../../../lib/text.js'
import { writeFailure } from '../storage/durable.js'
import { refuseNewerFormat } from '../storage/read-errors.js'
import { isDead, isRunningHere, type Owner, thisProcess } from './owner.js'

export const LOCK = '.certlet.lock'
const VERSION = 1
const HEARTBEAT_INTERVAL = 2 * SECOND
const HEARTBEAT_TIMEOUT = 15 * SECOND

interface Holder extends Owner {
  ticket: string
  /** Changes at each heartbeat. Set only if the heartbeat is the only sign that the owner is alive. */
  heartbeat: string | undefined
}

/** Resolves to a function that releases the lock. `timeoutMs` is per owner, so a moving queue never times out. */
export function acquire(dir: string, timeoutMs: number, silenceMs = HEARTBEAT_TIMEOUT): Promise<() => void> {
  const lock = join(dir, LOCK)
  const heldFor = unchangedTimer()
  const onHeld = ({ ticket, pid, host }: Holder): void => {
    if (heldFor(ticket) < timeoutMs) return
    throw new CertletError(
      'folder-locked',
      `process ${pid} on ${printable(String(host))} has held the cluster folder's lock for ${formatDuration(timeoutMs)} or more`,
      `Wait for that process, or end it. If it is gone, run: rm -r ${shellQuote(lock)}`,
    )
  }
  // A pod is killed with no chance to clean up, and its successor cannot see its processes.
  return take(lock, { beats: process.env.KUBERNETES_SERVICE_HOST !== undefined, silenceMs, onHeld })
}

/** Makes this process the only replica of a service on this folder. Resolves to the function that releases the lock. */
export function holdServiceLock(dir: string, service: string, silenceMs = HEARTBEAT_TIMEOUT): Promise<() => void> {
  // Every cluster folder's .gitignore covers ".*.tmp", and backups leave it out.
  const lock = resolve(dir, `.certlet.${service}.lock.tmp`)
  let first: string | undefined
  // Waits only to see if an invisible owner still has a heartbeat.
  const onHeld = ({ heartbeat, pid, host }: Holder): void => {
    first ??= heartbeat
    if (heartbeat !== undefined && heartbeat === first) return
    throw new CertletError(
      'already-serving',
      `process ${pid} on ${printable(String(host))} already runs "serve ${service}" on this folder`,
      `Only one replica may use a folder: stop that one first. If it is gone, run: rm -r ${shellQuote(lock)}`,
    )
  }
  const onLost = (): void => {
    process.stderr.write(`"serve ${service}" stops: its lock is gone, so another replica may have the folder.\n`)
    process.exit(1)
  }
  return take(lock, { beats: true, silenceMs, onHeld, onLost })
}

interface LockOptions {
  beats: boolean
  /** How long an invisible owner may go without a heartbeat. */
  silenceMs: number
  /** Ends the wait by throwing. */
  onHeld(holder: Holder): void
  /** Called if another process took the lock, as after this one was suspended. */
  onLost?(): void
}

async function take(lock: string, { beats, silenceMs, onHeld, onLost }: LockOptions): Promise<() => void> {
  const ticket = randomBytes(8).toString('hex')
  const silentFor = unchangedTimer()
  try {
    for (let pause = 2; ; pause = Math.min(pause * 1.5, 100)) {
      const holder = liveHolder(lock)
      if (!holder && claim(lock, ticket, beats)) break
      if (holder?.heartbeat && silentFor(holder.heartbeat) >= silenceMs)
        fs.rmSync(join(lock, holder.ticket), { force: true })
      else if (holder) onHeld(holder)
      await sleep(pause * (0.5 + Math.random()))
    }
  } catch (error) {
    throw writeFailure(dirname(lock), error)
  }
  const heartbeat = beats ? startHeartbeat(join(lock, ticket), onLost) : undefined
  return () => {
    clearInterval(heartbeat)
    fs.rmSync(join(lock, ticket), { force: true })
    // This fails if the next owner already has it. An empty lock folder is free in any case.
    tryOr(undefined, () => fs.rmdirSync(lock))
  }
}

function claim(lock: string, ticket: string, beats: boolean): boolean {
  const staged = `${lock}.${ticket}.tmp`
  fs.mkdirSync(staged)
  try {
    fs.writeFileSync(join(staged, ticket), `${JSON.stringify({ version: VERSION, ...thisProcess(), beats })}\n`)
    fs.renameSync(staged, lock)
    return true
  } catch (error) {
    fs.rmSync(staged, { recursive: true, force: true })
    if (['ENOTEMPTY', 'EEXIST'].includes(codeOf(error) ?? '')) return false
    throw error
  }
}

/** Also removes the files of dead owners. */
function liveHolder(lock: string): Holder | undefined {
  try {
    for (const ticket of fs.readdirSync(lock)) {
      const path = join(lock, ticket)
      const owner = parseJson(fs.readFileSync(path)) as (Owner & { version: unknown; beats: unknown }) | undefined
      refuseNewerFormat(path, owner?.version, VERSION)
      // The file is complete before it becomes the lock. Only a power cut can garble it, and then its owner is dead.
      if (owner && Number.isInteger(owner.pid) && owner.pid > 0 && !isDead(owner)) {
        const invisible = owner.beats === true && !isRunningHere(owner)
        return { ...owner, ticket, heartbeat: invisible ? `${ticket} ${fs.statSync(path).mtimeMs}` : undefined }
      }
      fs.rmSync(path, { force: true })
    }
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') throw error
  }
  return undefined
}

function startHeartbeat(path: string, onLost?: () => void): NodeJS.Timeout {
  const timer = setInterval(() => {
    try {
      fs.utimesSync(path, new Date(), new Date())
    } catch (error) {
      if (codeOf(error) !== 'ENOENT') return
      clearInterval(timer)
      onLost?.()
    }
  }, HEARTBEAT_INTERVAL)
  return timer.unref()
}

/** Returns a function that tells for how many milliseconds it has been called with the same value. */
function unchangedTimer(): (value: string) => number {
  let last: { value: string; since: number } | undefined
  return (value) => {
    if (last?.value !== value) last = { value, since: performance.now() }
    return performance.now() - last.since
  }
}
