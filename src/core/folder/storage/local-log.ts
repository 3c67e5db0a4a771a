import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { join, relative, resolve } from 'node:path'
import type * as z from 'zod/mini'
import { tryOr } from '../../../lib/errors.js'
import { repositoryOf } from '../git.js'
import { AppendLog, STATE } from './append-log.js'
import { canWrite, makeFolder, writeDurably } from './durable.js'

const OUTSIDE_GIT = '.certlet.local'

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
    if (!existsSync(join(folder, '.gitignore'))) writeDurably(join(folder, '.gitignore'), '*\n')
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
    const folder = realpathSync(dir)
    const top = repositoryOf(join(folder, STATE))
    if (top === undefined) return undefined
    const git = join(top, '.git')
    // In a linked worktree or a submodule, .git is a file that names the folder.
    const named = statSync(git).isFile() ? /^gitdir: (.+)/.exec(readFileSync(git, 'utf8'))?.[1] : git
    const gitDir = named && resolve(top, named)
    return gitDir && existsSync(join(gitDir, 'HEAD')) ? join(gitDir, 'certlet', relative(top, folder)) : undefined
  })
}
