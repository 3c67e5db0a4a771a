import { resolve } from 'node:path'
import { CertletError } from '../../../lib/errors.js'
import { printable, shellQuote } from '../../../lib/text.js'
import { acquireForLong } from './lock-file.js'

/** Makes this process the folder's one replica of a service. Resolves to the function that gives that up. */
export function holdServiceLock(dir: string, service: string, silenceMs?: number): Promise<() => void> {
  // The .gitignore of every cluster folder covers ".*.tmp", and no backup takes it.
  const lock = resolve(dir, `.certlet.${service}.lock.tmp`)
  return acquireForLong(lock, {
    silenceMs,
    refusal: ({ pid, host }) =>
      new CertletError(
        'already-serving',
        `process ${pid} on ${printable(String(host))} already runs "serve ${service}" on this folder`,
        `A folder has one replica: stop that one first. If it is gone, run: rm -r ${shellQuote(lock)}`,
      ),
    onLost() {
      process.stderr.write(`"serve ${service}" stops: its lock is gone, so another replica may have the folder.\n`)
      process.exit(1)
    },
  })
}
