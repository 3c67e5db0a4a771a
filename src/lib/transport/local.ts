import { readFile } from 'node:fs/promises'
import { hostname } from 'node:os'
import { codeOf } from '../errors.js'
import { dial } from '../net/dial.js'
import { spawnDetached } from './child.js'
import { refuseOtherMachine, timedOut, tunnelRefused } from './failures.js'
import { rootShell, type SudoPassword } from './root-shell.js'
import { localUser } from './ssh/files.js'
import type { Endpoint, Transport } from './transport.js'

/** The machine that certlet runs on, as a node. */
export async function openLocal(endpoint: Endpoint, pin: string | undefined, sudo: SudoPassword): Promise<Transport> {
  const id = await readFile('/etc/machine-id', 'utf8').catch(() => '')
  // Both are needed: clones of one image often share a machine ID, and unrelated machines a host name.
  const identity = `machine ${id.trim() || 'unknown'} ${hostname()}`
  refuseOtherMachine('this machine', identity, pin)
  const needsSudo = process.getuid?.() !== 0 && endpoint.sudo !== false
  const start = async (commandLine: string) => spawnDetached('sh', ['-c', `exec ${commandLine}`])
  return {
    host: '127.0.0.1',
    address: '127.0.0.1',
    direct: true,
    identity,
    privateInput: true,
    sessionPid: process.pid,
    run: rootShell(start, localUser(), needsSudo ? sudo : undefined),
    tunnel: (host, port, timeoutMs) =>
      dial(host, port, timeoutMs).catch((error: unknown) => {
        throw codeOf(error) === 'ETIMEDOUT' ? timedOut(timeoutMs) : tunnelRefused('this machine', host, port)
      }),
    close: async () => {},
  }
}
