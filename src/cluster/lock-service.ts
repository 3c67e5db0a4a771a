import { resolve } from 'node:path'
import { CertletError } from '../errors.js'
import { printable, shellQuote } from '../text.js'
import { acquireAtOnce } from './lock-file.js'

/** Makes this process the folder's one replica of a service. Returns the function that gives that up. */
export function holdServiceLock(dir: string, service: string): () => void {
  // The .gitignore of every cluster folder covers ".*.tmp", and no backup takes it.
  const lock = resolve(dir, `.certlet.${service}.lock.tmp`)
  const taken = acquireAtOnce(lock)
  if (typeof taken === 'function') return taken
  throw new CertletError(
    'already-serving',
    `process ${taken.pid} on ${printable(String(taken.host))} already runs "serve ${service}" on this folder`,
    `A folder has one replica: stop that one first. If it is gone, run: rm -r ${shellQuote(lock)}`,
  )
}
