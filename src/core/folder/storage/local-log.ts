import { accessSync, constants, existsSync, mkdirSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'
import { repositoryOf } from '../git.js'
import { AppendLog, STATE } from './append-log.js'
import { writeDurably, writeFailure } from './durable.js'
import type { LogFormat, LogReader } from './log-reader.js'

const OUTSIDE_GIT = '.certlet.local'

/**
 * A log of this copy of the folder alone, which neither git nor a restore sets back. It is inside .git, where not even
 * `git clean -x` reaches. With no .git that can be written, it is in a folder that git ignores.
 */
export class LocalLog<T extends object> {
  readonly #readers = new Map<string, LogReader<T>>()

  constructor(
    private readonly dir: string,
    private readonly name: string,
    private readonly format: LogFormat<T>,
  ) {
    for (const place of [join(dir, OUTSIDE_GIT), placeInGit(dir)]) if (place) this.#open(place)
  }

  /** The records that were added since the last call. One may come twice, and in any order. */
  *next(): Generator<T> {
    for (const reader of this.#readers.values()) yield* reader.next()
  }

  async append(records: readonly T[]): Promise<void> {
    if (records.length > 0) await this.#forWriting().append(records)
  }

  /** Replaces the file if more than `limit` lines have been read from it. The caller holds the folder's lock. */
  async compact(limit: number, survivors: () => readonly T[]): Promise<void> {
    const log = this.#forWriting()
    if ((this.#readers.get(log.path)?.lines ?? 0) > limit) await log.rewrite(survivors)
  }

  /** Chosen anew each time, as `git init` may come while a service runs. */
  #forWriting(): AppendLog<T> {
    const inGit = placeInGit(this.dir)
    if (inGit && canWrite(inGit)) return this.#open(inGit)
    const place = join(this.dir, OUTSIDE_GIT)
    try {
      mkdirSync(place, { recursive: true })
    } catch (error) {
      throw writeFailure(place, error)
    }
    if (!existsSync(join(place, '.gitignore'))) writeDurably(join(place, '.gitignore'), '*\n')
    return this.#open(place)
  }

  #open(place: string): AppendLog<T> {
    const log = new AppendLog(this.dir, relative(join(this.dir, STATE), join(place, this.name)), this.format)
    if (!this.#readers.has(log.path)) this.#readers.set(log.path, log.reader())
    return log
  }
}

/** One repository may hold several cluster folders. Found without git, which a service's machine may lack. */
function placeInGit(dir: string): string | undefined {
  try {
    const folder = realpathSync(dir)
    const top = repositoryOf(join(folder, STATE))
    if (top === undefined) return undefined
    const git = join(top, '.git')
    // In a linked worktree or a submodule, .git is a file that names the folder.
    const named = statSync(git).isFile() ? /^gitdir: (.+)/.exec(readFileSync(git, 'utf8'))?.[1] : git
    const gitDir = named && resolve(top, named)
    return gitDir && existsSync(join(gitDir, 'HEAD')) ? join(gitDir, 'certlet', relative(top, folder)) : undefined
  } catch {
    return undefined
  }
}

function canWrite(path: string): boolean {
  if (!existsSync(path)) return canWrite(dirname(path))
  try {
    accessSync(path, constants.W_OK)
    return true
  } catch {
    return false
  }
}
