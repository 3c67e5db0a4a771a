// Looks up users, home folders and service names.
import { userInfo } from 'node:os'
import { readSshFile } from './ssh/files.js'

const linesOf = (path: string): string[] => (readSshFile(path) ?? '').split('\n')

/** The operator's login name. A container's user often has none. */
export function localUser(): string {
  try {
    return userInfo().username
  } catch {
    return process.env.USER ?? process.env.LOGNAME ?? String(process.getuid?.())
  }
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
