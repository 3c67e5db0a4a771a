// The local files that SSH reads: its own, and the system's lists of users and services.

import { readFileSync, statSync } from 'node:fs'
import { userInfo } from 'node:os'
import { CertletError, codeOf, messageOf, tryOr } from '../../errors.js'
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

const linesOf = (path: string): string[] => (readSshFile(path) ?? '').split('\n')

/** The operator's login name. A container's user often has none. */
export function localUser(): string {
  return tryOr(process.env.USER ?? process.env.LOGNAME ?? String(process.getuid?.()), () => userInfo().username)
}

/** For "~" and "~USER". */
export function homeOf(user: string, ownHome: string): string | undefined {
  if (user === '' || user === localUser()) return ownHome
  return linesOf('/etc/passwd')
    .find((line) => line.startsWith(`${user}:`))
    ?.split(':')[5]
}

/** A port's number, given that or a service's name. Other text comes back as it is. */
export function portNumber(text: string): string {
  if (/^\+?\d+$/.test(text)) return text.replace('+', '')
  // Small container images have no /etc/services.
  for (const line of [...linesOf('/etc/services'), 'ssh 22/tcp']) {
    const [name, port = '', ...aliases] = line.replace(/#.*/, '').trim().split(/\s+/)
    if (port.endsWith('/tcp') && [name, ...aliases].includes(text)) return port.slice(0, -'/tcp'.length)
  }
  return text
}
