import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { CertletError } from '../../../lib/errors.js'
import { printable } from '../../../lib/text.js'
import { DEFAULT_STATE_DIR, nodeFile } from './state.js'

/** The PATH that systemd gives a service. */
const SYSTEMD_PATH = ['/usr/local/sbin', '/usr/local/bin', '/usr/sbin', '/usr/bin']
const TEMPORARY = ['/tmp/', '/var/tmp/', '/run/', '/dev/shm/']

/** The ExecStart= of a unit that renews. `program` is the executable, or Node.js and certlet's script. */
export function renewCommand(program: readonly string[], stateDir: string): string {
  // Prefer the bare name, which still works after an upgrade changes the path behind a link.
  const names = program.length === 1 ? ['certlet'] : ['node', 'certlet']
  const isOnPath = names.every((name, index) => findOnPath(name) === program[index])
  if (!isOnPath) for (const path of program) refuseUnreliable(path)
  const flags = stateDir === nodeFile(DEFAULT_STATE_DIR) ? [] : ['--state-dir', stateDir]
  const words = [...(isOnPath ? ['certlet'] : program), 'agent', 'renew', ...flags]
  // env would mistake a path that contains "=" for a variable.
  return [...(words[0]?.includes('=') ? [] : ['/usr/bin/env']), ...words].map(quoteForUnit).join(' ')
}

function findOnPath(name: string): string | undefined {
  const found = SYSTEMD_PATH.map((folder) => nodeFile(folder, name)).find(existsSync)
  return found && realpathSync(found)
}

function refuseUnreliable(path: string): void {
  const isTemporary = path.includes('/_npx/') || TEMPORARY.some((folder) => path.startsWith(nodeFile(folder)))
  if (!isTemporary && !(path.startsWith(nodeFile('/')) && isOwnedByAnotherUser(path))) return
  const why = isTemporary ? 'which is in a temporary folder' : 'which a user other than root can replace'
  throw new CertletError(
    'no-timer',
    `nothing could safely renew this node: its timer would run ${printable(path)}, ${why}`,
    'Install certlet as /usr/local/bin/certlet, and run that one.',
  )
}

function isOwnedByAnotherUser(path: string): boolean {
  if (![0, process.getuid?.()].includes(statSync(path).uid)) return true
  return dirname(path) !== path && isOwnedByAnotherUser(dirname(path))
}

/** systemd reads C escapes inside double quotes, and expands % and $ even there. */
const quoteForUnit = (word: string): string =>
  /^[\w/.-]+$/.test(word) ? word : JSON.stringify(word).replace(/[%$]/g, '$&$&')
