import { readFileSync, statSync } from 'node:fs'
import { CertletError, codeOf, messageOf } from '../../errors.js'
import { decodeText, printable } from '../../text.js'

const SIZE_LIMIT = 32 * 1024 * 1024

/** The text of a configuration, key or known_hosts file, or undefined if there is none. */
export function readSshFile(path: string): string | undefined {
  const unreadable = (reason: string, hint: string) =>
    new CertletError('unreadable-ssh-file', `cannot read ${printable(path)}: ${reason}`, hint)
  try {
    const stats = statSync(path)
    // /dev/null is a common stand-in for known_hosts. A key may come through a pipe, as in -i <(…).
    if (stats.isCharacterDevice() || stats.isDirectory()) return undefined
    if (stats.size <= SIZE_LIMIT) return decodeText(readFileSync(path))
  } catch (error) {
    if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return undefined
    throw unreadable(codeOf(error) ?? messageOf(error), 'Check its owner, permissions and contents.')
  }
  throw unreadable(`it is larger than ${SIZE_LIMIT / 1024 / 1024} MiB`, 'Check that it is the right file.')
}
