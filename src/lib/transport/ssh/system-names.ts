// Names that ssh has the system look up.
import { localUser } from '../account.js'
import { readSshFile } from './files.js'

const linesOf = (path: string): string[] => (readSshFile(path) ?? '').split('\n')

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
