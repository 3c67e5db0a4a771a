import { closeSync, existsSync, openSync, readdirSync, readFileSync, readSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import { CREDENTIALS } from '../../../core/folder/credentials.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { unreadable } from '../../../core/folder/storage/read-errors.js'
import { PROXY_FILES } from '../../../core/proxy/store.js'
import { InputError } from '../../../lib/errors.js'
import { printable, quoted } from '../../../lib/text.js'

/** By their path in the cluster folder. */
export type Files = Map<string, Buffer>

/** certlet only appends to a record or replaces it, so a descriptor and a size are a snapshot of it. */
interface OpenFile {
  descriptor: number
  size: number
}
export type Contents = Map<string, Buffer | OpenFile>

/** For the files that are not streamed. */
export const MAX_IN_MEMORY_MIB = 128
export const MAX_FILES = 10_000
const MAX_DEPTH = 8
const CHUNK_BYTES = 48 * 1024
const FOLDERS = ['pki', STATE]
/** A rollout's progress is useless after a restore, and a temporary file is an unfinished write. */
const TRANSIENT = /^state\/journal\.jsonl$|\/\.[^/]*\.tmp$/

/** Whether a path from the cluster folder is one that a backup may hold. No such path leads out of the folder. */
export function isBackedUp(path: string): boolean {
  const [top = '', ...rest] = path.split('/')
  if (rest.length === 0) return top === CONFIG
  if (PROXY_FILES.includes(path)) return true
  const isPlain = (name: string): boolean => /^(?!\.\.?$|\.git$)[^\\\p{Cc}]{1,200}$/iu.test(name)
  return FOLDERS.includes(top) && rest.length <= MAX_DEPTH && rest.every(isPlain)
}

/** Records grow without limit, so a large one is streamed. Not the credentials, which a restore merges in memory. */
export const isStreamed = (path: string, size: number): boolean =>
  path.startsWith(`${STATE}/`) && path !== CREDENTIALS && size > 2 ** 20

/**
 * Links are followed: a key that is kept elsewhere belongs in the backup. The caller holds the folder's lock, and
 * later calls `closeContents`.
 */
export function readContents(dir: string): Contents {
  const files: Contents = new Map()
  let total = 0
  const add = (path: string): void => {
    const full = join(dir, path)
    if (TRANSIENT.test(path) || !existsSync(full)) return
    if (!FOLDERS.includes(path) && !isBackedUp(path)) {
      const cause = `${quoted(path)} has a name or a depth that could not be restored`
      throw new InputError('bad-folder', cause, 'Rename it, or move it out of the cluster folder.')
    }
    const found = statSync(full)
    if (found.isDirectory()) for (const name of readdirSync(full).sort()) add(`${path}/${name}`)
    if (!found.isFile()) return
    const streamed = isStreamed(path, found.size)
    if (!streamed) total += found.size
    if (total > MAX_IN_MEMORY_MIB * 2 ** 20 || files.size === MAX_FILES) {
      const cause = `a backup holds up to ${MAX_FILES} files and, apart from large records, ${MAX_IN_MEMORY_MIB} MiB, and ${quoted(path)} exceeds that`
      throw new InputError('too-large', cause, "Move what is not certlet's out of pki/ and state/.")
    }
    files.set(path, streamed ? { descriptor: openSync(full, 'r'), size: found.size } : readFileSync(full))
  }
  try {
    for (const path of [CONFIG, ...FOLDERS, ...PROXY_FILES]) add(path)
  } catch (error) {
    closeContents(files)
    throw error instanceof InputError ? error : unreadable(printable(dir), error)
  }
  return files
}

export function closeContents(contents: Contents): void {
  for (const file of contents.values()) if (!Buffer.isBuffer(file)) closeSync(file.descriptor)
}

export const inMemoryFiles = (contents: Contents): Files =>
  new Map([...contents].filter((entry): entry is [string, Buffer] => Buffer.isBuffer(entry[1])))

export function* chunksOf(file: Buffer | OpenFile): Generator<Buffer> {
  if (Buffer.isBuffer(file)) return yield file
  for (let offset = 0; offset < file.size; offset += CHUNK_BYTES) {
    const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, file.size - offset))
    const length = readSync(file.descriptor, chunk, 0, chunk.length, offset)
    yield chunk.subarray(0, length)
    // The file is shorter now: an append has removed a partial last line.
    if (length < chunk.length) return
  }
}
