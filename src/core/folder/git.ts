// Asks git about files. Git is started only for files inside a repository.

import { spawnSync } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { dirname, join, relative, resolve } from 'node:path'
import { groupBy } from '../../lib/collections.js'
import { tryOr } from '../../lib/errors.js'

/** `untracked`: "git add -A" would take it. `unknown`: git cannot be asked, and its index does not name the file. */
export type GitStatus = 'ignored' | 'untracked' | 'tracked' | 'unknown' | 'no-repository'

// A hook's variables would point git at another repository.
const WITHOUT_HOOK_VARIABLES = { GIT_DIR: undefined, GIT_WORK_TREE: undefined, GIT_INDEX_FILE: undefined }

/** The top of the work tree that holds a path. */
export function repositoryOf(path: string): string | undefined {
  const parent = dirname(path)
  if (parent === path) return undefined
  return existsSync(join(parent, '.git')) ? parent : repositoryOf(parent)
}

/** The paths are absolute and free of links. The files need not exist. */
export function gitStatuses(paths: readonly string[]): Map<string, GitStatus> {
  const statuses = new Map<string, GitStatus>(paths.map((path) => [path, 'no-repository']))
  for (const [top, inside] of groupBy(paths, (path) => repositoryOf(path) ?? '')) {
    if (top === '') continue
    // check-ignore never reports a tracked file, so if all files are ignored this is the only call.
    const ignored = git(top, ['check-ignore', '--stdin', '-z'], inside.join('\0'))?.split('\0')
    for (const path of inside) {
      if (!ignored) statuses.set(path, isInIndex(top, path) ? 'tracked' : 'unknown')
      else if (ignored.includes(path)) statuses.set(path, 'ignored')
      else statuses.set(path, git(top, ['--literal-pathspecs', 'ls-files', '--', path]) ? 'tracked' : 'untracked')
    }
  }
  return statuses
}

/** The file of ignore rules that belong to this clone alone. */
export function excludeFileOf(top: string): string | undefined {
  const path = git(top, ['rev-parse', '--git-path', 'info/exclude'])?.replace(/\n$/, '')
  return path ? resolve(top, path) : undefined
}

/** Undefined if git is not installed, or will not read the repository. */
function git(top: string, args: readonly string[], input = ''): string | undefined {
  const { status, stdout } = spawnSync('git', ['-c', 'core.fsmonitor=', ...args], {
    cwd: top,
    env: { ...process.env, ...WITHOUT_HOOK_VARIABLES },
    input,
    encoding: 'utf8',
  })
  return status === 0 || status === 1 ? stdout : undefined
}

/** Git's default index format stores each path in full, followed by a NUL. */
function isInIndex(top: string, path: string): boolean {
  return tryOr(false, () => readFileSync(join(top, '.git/index')).includes(`${relative(top, path)}\0`))
}
