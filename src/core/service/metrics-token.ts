import { existsSync } from 'node:fs'
import { secretsEqual } from '../../lib/digest.js'
import { codeOf, InputError, messageOf } from '../../lib/errors.js'
import { readPemFile } from '../folder/pem-file.js'
import { cachedUntilChanged } from './file-stamp.js'
import { errorFields, type Log } from './log.js'
import type { Authorize } from './router.js'

/** Admits a client that sends the token now in the file. With no file, or an unusable one, it admits nobody. */
export function tokenFileAuthorizer(path: string | undefined, log: Log, { optional = false } = {}): Authorize {
  if (path === undefined) return async (bearer) => (bearer === undefined ? 'unauthenticated' : 'forbidden')
  const expected = cachedUntilChanged([path], () => readToken(path))
  if (!optional || existsSync(path)) expected()
  return async (bearer) => {
    try {
      return bearer !== undefined && secretsEqual(bearer, expected()) ? 'allowed' : 'unauthenticated'
    } catch (error) {
      log('error', 'metrics-token-unusable', errorFields(error))
      return 'forbidden'
    }
  }
}

function readToken(path: string): string {
  try {
    const token = readPemFile(path).trim()
    if (/^[!-~]{16,4096}$/.test(token)) return token
    throw new Error('it is not one word of 16 to 4,096 ASCII characters')
  } catch (cause) {
    // A system error quotes the path, which by mistake may be the token itself.
    const reason = codeOf(cause) === 'ENOENT' ? 'there is no such file' : (codeOf(cause) ?? messageOf(cause))
    const hint = 'Make one with: openssl rand -hex 32 > FILE'
    throw new InputError('bad-metrics-token', `cannot use --metrics-token-file: ${reason}`, hint)
  }
}
