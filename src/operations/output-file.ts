import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { basename, dirname, join, relative } from 'node:path'
import { isBackedUp } from '../cluster/backup/contents.js'
import { InputError } from '../errors.js'
import { decodeText, printable } from '../text.js'

const LARGEST_KEY_FILE = 1024 * 1024

/** Refuses a place for a command's output where writing would destroy something. `same` is what may be there already. */
export function refuseBadOutput(path: string, dir: string, force: boolean, same?: Buffer): void {
  const refusal = (code: string, cause: string, hint = 'Name another file.'): InputError =>
    new InputError(code, `${printable(path)} ${cause}`, hint)
  if (!existsSync(dirname(path)) || !statSync(dirname(path)).isDirectory()) {
    throw refusal('bad-output', 'is in a folder that does not exist')
  }
  const found = statSync(path, { throwIfNoEntry: false })
  if (path === '' || (found && !found.isFile())) throw refusal('bad-output', 'is not a plain file')
  const real = found ? realpathSync(path) : join(realpathSync(dirname(path)), basename(path))
  if (isBackedUp(relative(realpathSync(dir), real))) {
    throw refusal('bad-output', "is among the cluster folder's own files", 'Name a file outside pki/ and state/.')
  }
  if (!found) return
  const bytes = found.size <= LARGEST_KEY_FILE ? readFileSync(path) : undefined
  if (bytes && decodeText(bytes).includes('PRIVATE KEY-----')) throw refusal('bad-output', 'holds a private key')
  if (force || (bytes && same?.equals(bytes))) return
  throw refusal('file-exists', 'exists already', 'Name another file, or replace it with --force.')
}
