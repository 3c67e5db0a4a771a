// Keeps the secrets that certlet writes or reads out of git.
import { existsSync, readdirSync, realpathSync, statSync } from 'node:fs'
import { basename, dirname, join, relative, resolve, sep } from 'node:path'
import { InputError, tryOr } from '../../lib/errors.js'
import { matchesGlob, printable, shellQuote } from '../../lib/text.js'
import { caKeyPath } from './ca-store.js'
import { type ClusterFolder, pathIn } from './folder.js'
import { excludeFileOf, type GitStatus, gitStatuses, repositoryOf } from './git.js'
import { addIgnoreRules, appendLines, textOf } from './scaffold.js'
import { followLinks, makeFolder } from './storage/durable.js'

interface SecretFile {
  path: string
  /** Such as "the CA key". */
  what: string
}

/**
 * Refuses a path that git tracks, and otherwise has git ignore it. `dir` is the cluster folder, and the file need not
 * exist yet. With `readOnly`, it only refuses.
 */
export function keepOutOfGit(dir: string, path: string, what: string, { readOnly = false } = {}): void {
  refuseTracked([{ path, what }])
  if (!readOnly) hideFromGit(dir, [path])
}

/** `keepOutOfGit` for every CA key in pki/, present or about to be written. */
export function keepCaKeysOutOfGit(dir: string, { readOnly = false } = {}): void {
  const paths = [...caKeyFiles(dir), caKeyPath(dir), `${caKeyPath(dir)}.draft`]
  refuseTracked(paths.map((path) => ({ path, what: 'a CA key' })))
  if (readOnly) return
  addIgnoreRules(dir)
  hideFromGit(dir, paths)
}

/** The signing key, and the keys of other CAs beside it. */
export function caKeyFiles(dir: string): string[] {
  const [folder, name] = [dirname(caKeyPath(dir)), basename(caKeyPath(dir))]
  const names = statSync(folder, { throwIfNoEntry: false })?.isDirectory() ? readdirSync(folder) : []
  return names.filter((each) => each.startsWith(name)).map((each) => join(folder, each))
}

export function refuseTracked(files: readonly SecretFile[], excused = (_: SecretFile) => false): void {
  const tracked = withGitStatus(files).find((file) => file.status === 'tracked' && !excused(file))
  if (!tracked) return
  const untrack = `git -C ${shellQuote(dirname(tracked.real))} rm --cached -- ${shellQuote(basename(tracked.real))}`
  throw new InputError(
    'secret-in-git',
    `git tracks ${printable(tracked.real)}, so a commit would hold ${tracked.what}`,
    `Run: ${printable(untrack)}. What was committed already stays in the history, so replace that secret.`,
  )
}

/** Adds the git status and the real path. Drops what is not a plain file and cannot become one. */
export function withGitStatus<T extends { path: string }>(
  files: readonly T[],
): (T & { real: string; status: GitStatus })[] {
  const resolved = files.flatMap((file) => realPathOf(file.path).map((real) => ({ ...file, real })))
  const statuses = gitStatuses([...new Set(resolved.map(({ real }) => real))])
  return resolved.map((file) => ({ ...file, status: statuses.get(file.real) ?? 'unknown' }))
}

/** Makes git ignore the paths. A file in the cluster folder gets its rule even before there is a repository. */
export function hideFromGit(dir: string | undefined, paths: readonly string[]): void {
  const folder = dir !== undefined && existsSync(dir) ? realpathSync(dir) : undefined
  for (const { real, status } of withGitStatus([...new Set(paths)].map((path) => ({ path })))) {
    if (status === 'ignored' || status === 'tracked') continue
    if (folder === undefined || !real.startsWith(folder + sep)) {
      if (status !== 'no-repository') excludeInClone(real)
    } else if (status === 'untracked' || !isCoveredByName(folder, real)) {
      // The last line of the nearest .gitignore outranks every other rule.
      addRules(join(dirname(real), '.gitignore'), dirname(real), real, status === 'untracked')
    }
  }
}

/** For a file outside the cluster folder. Prefers the clone's own exclude file, which nobody else shares. */
function excludeInClone(path: string): void {
  const top = repositoryOf(path) ?? dirname(path)
  const file = excludeFileOf(top)
  if (file) addRules(file, top, path, false)
  // The repository's own rules outrank the clone's.
  if (!file || gitStatuses([path]).get(path) === 'untracked')
    addRules(join(dirname(path), '.gitignore'), dirname(path), path, file !== undefined)
}

/** For when git cannot be asked. Only a rule on the file's name counts, and only if there is no "!" rule. */
function isCoveredByName(folder: string, path: string): boolean {
  const rules = textOf(join(folder, '.gitignore')).split('\n')
  return !rules.some((rule) => rule.startsWith('!')) && rules.some((rule) => matchesGlob(basename(path), rule))
}

/** Ignores the file and its temporary files. `again` repeats rules that a later line has overruled. */
function addRules(file: string, base: string, path: string, again: boolean): void {
  const literal = (text: string): string => text.replace(/[\\*?[ ]/g, '\\$&').replace(/[\r\n]/g, '?')
  const folder = literal(join('/', relative(base, dirname(path)), '/'))
  const rules = [`${folder}${literal(basename(path))}`, `${folder}.${literal(basename(path))}.*.tmp`]
  const text = `\n${textOf(file)}`
  const block = `\n${rules.join('\n')}\n`
  if (again ? text.endsWith(block) : text.includes(block)) return
  makeFolder(dirname(file))
  appendLines(file, ['# certlet: a secret', ...rules])
}

/** Empty for a pipe, a device or an invalid path. The code that opens it reports the problem. */
function realPathOf(path: string): string[] {
  return tryOr([], () => {
    if (statSync(path, { throwIfNoEntry: false })?.isFile() === false) return []
    const followed = followLinks(resolve(path))
    return [existsSync(dirname(followed)) ? join(realpathSync(dirname(followed)), basename(followed)) : followed]
  })
}

/** The secret files that the folder holds, or that certlet.yaml names. */
export function secretFilesOf({ dir, nodes, settings }: ClusterFolder): string[] {
  const source = settings.proxy?.credentials
  const named = [...nodes.map(({ identity }) => identity), source && 'file' in source ? source.file : undefined]
  // To OpenSSH, a public key as an identity selects a key in the agent.
  const paths = named.flatMap((path) => (path === undefined || path.endsWith('.pub') ? [] : pathIn(dir, path)))
  return [...new Set([...caKeyFiles(dir), ...paths])].filter(existsSync)
}
