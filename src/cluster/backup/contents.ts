import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { InputError } from '../../errors.js'
import { printable, quoted } from '../../text.js'
import { CONFIG } from '../config-file.js'
import { unreadable } from '../format.js'
import { STATE } from '../log.js'
import { PROXY_FILES } from '../proxy/store.js'

/** By their path in the cluster folder. */
export type Files = Map<string, Buffer>

export const MAX_MIB = 128
export const MAX_FILES = 10_000
const MAX_DEPTH = 8
const FOLDERS = ['pki', STATE]
/** How far a rollout came is of no use later, and a temporary file is half a write. */
const PASSING = /^state\/journal\.jsonl$|\/\.[^/]*\.tmp$/

/** Whether a path from the cluster folder is one that a backup may hold. None of these leaves the folder. */
export function isBackedUp(path: string): boolean {
  const [top = '', ...rest] = path.split('/')
  if (rest.length === 0) return top === CONFIG
  if (PROXY_FILES.includes(path)) return true
  const isPlain = (name: string): boolean => /^(?!\.\.?$|\.git$)[^\\\p{Cc}]{1,200}$/iu.test(name)
  return FOLDERS.includes(top) && rest.length <= MAX_DEPTH && rest.every(isPlain)
}

/** Links are followed: a key that is kept elsewhere belongs in the backup. The caller holds the folder's lock. */
export function readContents(dir: string): Files {
  const files: Files = new Map()
  let total = 0
  const add = (path: string): void => {
    const full = join(dir, path)
    if (PASSING.test(path) || !existsSync(full)) return
    if (!FOLDERS.includes(path) && !isBackedUp(path)) {
      const cause = `${quoted(path)} has a name or a depth that could not be restored`
      throw new InputError('bad-folder', cause, 'Rename it, or move it out of the cluster folder.')
    }
    const found = statSync(full)
    if (found.isDirectory()) for (const name of readdirSync(full).sort()) add(`${path}/${name}`)
    if (!found.isFile()) return
    total += found.size
    if (total > MAX_MIB * 2 ** 20 || files.size === MAX_FILES) {
      const cause = `a backup holds up to ${MAX_MIB} MiB in ${MAX_FILES} files, and ${quoted(path)} passes that`
      throw new InputError('too-large', cause, "Move what is not certlet's out of pki/ and state/.")
    }
    files.set(path, readFileSync(full))
  }
  try {
    for (const path of [CONFIG, ...FOLDERS, ...PROXY_FILES]) add(path)
  } catch (error) {
    throw error instanceof InputError ? error : unreadable(printable(dir), error)
  }
  return files
}
