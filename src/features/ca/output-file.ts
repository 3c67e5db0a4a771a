import { closeSync, existsSync, openSync, readFileSync, readSync, realpathSync, statSync } from 'node:fs'
import { basename, dirname, join, relative } from 'node:path'
import { codeOf, InputError } from '../../lib/errors.js'
import { printable } from '../../lib/text.js'
import { readCertificatesAndKeys } from '../../lib/x509/file-formats.js'
import { holdsPemKey } from '../../lib/x509/keys.js'
import { isBackedUp } from './backup/contents.js'

const LARGEST_KEY_FILE = 1024 * 1024
const AGE_START = /^(age-encryption\.org\/|-----BEGIN AGE )/
/** In hex: PKCS#12, which is a sequence that begins with version 3, or one of Java's own key stores. */
const KEY_STORE_START = /^(30(80|81..|82.{4}|83.{6})020103|feedfeed|cececece)/

/** Reads no more than that, as a backup may be large. */
export function readStart(path: string, length: number): Buffer {
  const start = Buffer.alloc(length)
  const descriptor = openSync(path, 'r')
  try {
    readSync(descriptor, start)
    return start
  } finally {
    closeSync(descriptor)
  }
}

export const isAgeFile = (path: string): boolean =>
  existsSync(path) && AGE_START.test(readStart(path, 32).toString('latin1'))

/** Also true of a key store that cannot be opened. */
export function mayHoldKey(bytes: Buffer): boolean {
  if (holdsPemKey(bytes)) return true
  try {
    return readCertificatesAndKeys(bytes, '').keys.length > 0
  } catch (error) {
    return codeOf(error) === 'wrong-passphrase' || KEY_STORE_START.test(bytes.toString('hex', 0, 8))
  }
}

/** Refuses an output path where writing would destroy something. A file that equals `content` needs no --force. */
export function refuseBadOutput(path: string, dir: string, force: boolean, content?: Buffer): void {
  const refusal = (code: string, cause: string, hint = 'Name another file.'): InputError =>
    new InputError(code, `${printable(path)} ${cause}`, hint)
  if (!existsSync(dirname(path)) || !statSync(dirname(path)).isDirectory()) {
    throw refusal('bad-output', 'is in a folder that does not exist')
  }
  const found = statSync(path, { throwIfNoEntry: false })
  if (path === '' || (found && !found.isFile())) throw refusal('bad-output', 'is not a plain file')
  const real = found ? realpathSync(path) : join(realpathSync(dirname(path)), basename(path))
  if (isBackedUp(relative(realpathSync(dir), real)))
    throw refusal(
      'bad-output',
      "is among the cluster folder's own files",
      'Name a file other than certlet.yaml, and outside pki/, state/ and proxy/.',
    )
  if (!found) return
  const bytes = found.size <= LARGEST_KEY_FILE ? readFileSync(path) : undefined
  if (bytes && mayHoldKey(bytes)) throw refusal('bad-output', 'holds a private key, or is a locked store that may')
  if (force || (bytes && content?.equals(bytes))) return
  throw refusal('file-exists', 'exists already', 'Name another file, or replace it with --force.')
}
