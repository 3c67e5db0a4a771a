import { resolve } from 'node:path'
import { CertletError } from '../../../lib/errors.js'
import { printable, shellQuote } from '../../../lib/text.js'
import { acquireForLong } from './lock-file.js'

/** Makes this process the only replica of a service on this folder. Resolves to the function that releases the lock. */
export function holdServiceLock(dir: string, service: string, heartbeatTimeoutMs?: number): Promise<() => void> {
  // Every cluster folder's .gitignore covers ".*.tmp", and backups leave it out.
  const lock = resolve(dir, `.certlet.${service}.lock.tmp`)
  return acquireForLong(lock, {
    heartbeatTimeoutMs,
    refusal: ({ pid, host }) =>
      new CertletError(
        'already-serving',
        `process ${pid} on ${printable(String(host))} already runs "serve ${service}" on this folder`,
        `Only one replica may use a folder: stop that one first. If it is gone, run: rm -r ${shellQuote(lock)}`,
      ),
    onLost() {
      process.stderr.write(`"serve ${service}" stops: its lock is gone, so another replica may have the folder.\n`)
      process.exit(1)
    },
  })
}
