import * as fs from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { promisify } from 'node:util'
import * as z from 'zod/mini'
import { CertletError, tryOr } from '../../../lib/errors.js'
import { repositoryOf } from '../git.js'
import { holdsFolderLock, withFlatLock, withFolderLock } from '../lock/folder-lock.js'
import { canWrite, makeFolder, syncFolder, writeDurably, writeFailure } from './durable.js'
import { LOG_VERSION, LogReader, MAX_LINE_BYTES, NEWLINE, parseJsonLine } from './log-reader.js'

export const STATE = 'state'
export const timestamp = z.string().check(z.refine((text) => Number.isFinite(Date.parse(text))))
const OUTSIDE_GIT = '.certlet.local'
const sync = promisify(fs.fdatasync)

/** A JSON-lines file. An append costs the same however long the file is, and git merges it by union. */
export class AppendLog<T extends object> extends LogReader<T> {
  private batch: { lines: string[]; written: Promise<void> } | undefined

  /** `file` is absolute, or relative to the cluster folder `dir`, whose lock guards it. */
  constructor(
    private readonly dir: string,
    file: string,
    schema: z.ZodMiniType<T>,
  ) {
    super(resolve(dir, file), schema)
  }

  /** Durable once it resolves. Records that arrive while one write is under way share the next, and its fsync. */
  async append(records: readonly T[]): Promise<void> {
    const text = this.serialize(records)
    if (holdsFolderLock(this.dir)) return withFolderLock(this.dir, () => this.write(text))
    this.batch ??= this.startBatch()
    this.batch.lines.push(text)
    return this.batch.written
  }

  /** Replaces the whole file. `survivors` runs under the lock; it returns undefined to leave the file as it is. */
  rewrite(survivors: () => readonly T[] | undefined): Promise<void> {
    return withFolderLock(this.dir, () => {
      const records = survivors()
      if (!records) return
      makeFolder(dirname(this.path))
      writeDurably(this.path, this.serialize(records))
    })
  }

  private startBatch(): { lines: string[]; written: Promise<void> } {
    const lines: string[] = []
    const close = () => {
      if (this.batch?.lines === lines) this.batch = undefined
    }
    const written = withFlatLock(this.dir, async () => {
      // The other records of this turn of the event loop would otherwise need a second lock and fsync.
      await yieldToEventLoop()
      close()
      return this.write(lines.join(''))
    }).finally(close)
    return { lines, written }
  }

  private serialize(records: readonly T[]): string {
    const lines = records.map((record) => `${JSON.stringify({ version: LOG_VERSION, ...record })}\n`)
    if (lines.some((line) => Buffer.byteLength(line) >= MAX_LINE_BYTES))
      throw new CertletError('record-too-large', `a record for ${this.path} exceeds 1 MiB`, 'Give the node fewer SANs.')
    return lines.join('')
  }

  private async write(text: string): Promise<void> {
    try {
      makeFolder(dirname(this.path))
      const file = fs.openSync(this.path, 'a+', 0o644)
      try {
        const { size } = fs.fstatSync(file)
        if (size === 0) syncFolder(dirname(this.path))
        else repairLastLine(file, size)
        fs.writeFileSync(file, text)
        await sync(file)
      } finally {
        fs.closeSync(file)
      }
    } catch (error) {
      throw writeFailure(this.path, error)
    }
  }
}

/** Drops a partial record left by a crash; it was never reported as saved. A whole record gets its missing newline. */
function repairLastLine(file: number, size: number): void {
  const lastBytes = (length: number) => {
    const bytes = Buffer.alloc(length)
    fs.readSync(file, bytes, 0, length, size - length)
    return bytes
  }
  if (lastBytes(1)[0] === NEWLINE) return
  const tail = lastBytes(Math.min(size, MAX_LINE_BYTES))
  const rest = tail.subarray(tail.lastIndexOf(NEWLINE) + 1)
  // With a carriage return, or at this size, it is not a partial record. It stays, for the reader to report.
  const partial = rest.length < MAX_LINE_BYTES && !rest.includes('\r') && parseJsonLine(rest.toString()) === undefined
  if (partial) fs.ftruncateSync(file, size - rest.length)
  else fs.writeFileSync(file, '\n')
}

/**
 * A log that belongs to this checkout alone, so neither git nor a restore sets it back. It is inside .git, where even
 * `git clean -x` leaves it. Without a writable .git, it is in a folder that git ignores.
 */
export class LocalLog<T extends object> {
  readonly #byFolder = new Map<string, AppendLog<T>>()

  constructor(
    private readonly dir: string,
    private readonly name: string,
    private readonly schema: z.ZodMiniType<T>,
  ) {
    for (const folder of [join(dir, OUTSIDE_GIT), folderInGit(dir)]) if (folder) this.#open(folder)
  }

  /** The records that were added since the last call. One may come twice, and in any order. */
  *next(): Generator<T> {
    for (const log of this.#byFolder.values()) yield* log.next()
  }

  async append(records: readonly T[]): Promise<void> {
    if (records.length > 0) await this.#forWriting().append(records)
  }

  /** Replaces the file if more than `limit` lines have been read from it. The caller holds the folder's lock. */
  async compact(limit: number, survivors: () => readonly T[]): Promise<void> {
    const log = this.#forWriting()
    if (log.lines > limit) await log.rewrite(survivors)
  }

  /** Chosen for each write, because `git init` may be run while a service is running. */
  #forWriting(): AppendLog<T> {
    const inGit = folderInGit(this.dir)
    if (inGit && canWrite(inGit)) return this.#open(inGit)
    const folder = join(this.dir, OUTSIDE_GIT)
    makeFolder(folder)
    if (!fs.existsSync(join(folder, '.gitignore'))) writeDurably(join(folder, '.gitignore'), '*\n')
    return this.#open(folder)
  }

  #open(folder: string): AppendLog<T> {
    const log = this.#byFolder.get(folder) ?? new AppendLog(this.dir, resolve(folder, this.name), this.schema)
    this.#byFolder.set(folder, log)
    return log
  }
}

/** One repository may hold several cluster folders. This does not run git, which a service's machine may lack. */
function folderInGit(dir: string): string | undefined {
  return tryOr(undefined, () => {
    const folder = fs.realpathSync(dir)
    const top = repositoryOf(join(folder, STATE))
    if (top === undefined) return undefined
    const git = join(top, '.git')
    // In a linked worktree or a submodule, .git is a file that names the folder.
    const named = fs.statSync(git).isFile() ? /^gitdir: (.+)/.exec(fs.readFileSync(git, 'utf8'))?.[1] : git
    const gitDir = named && resolve(top, named)
    return gitDir && fs.existsSync(join(gitDir, 'HEAD')) ? join(gitDir, 'certlet', relative(top, folder)) : undefined
  })
}
