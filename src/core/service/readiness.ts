import { asCertletError } from '../../lib/errors.js'
import { errorFields, type Log } from './log.js'

/**
 * Each check is named for what it means if it throws. The cause goes to the log, once, unless `isExpected` says that it
 * is no fault; callers are told its code.
 */
export function readiness(
  checks: Record<string, () => unknown>,
  log: Log,
  isExpected: (meaning: string) => boolean = () => false,
): () => Promise<string | undefined> {
  let last: string | undefined
  return async () => {
    for (const [meaning, check] of Object.entries(checks)) {
      try {
        await check()
      } catch (error) {
        const { code, message } = asCertletError(error)
        if (message !== last && !isExpected(meaning)) {
          log('error', 'not-ready', errorFields(error))
          last = message
        }
        return `${meaning} (${code})`
      }
    }
    if (last !== undefined) log('info', 'ready')
    last = undefined
    return undefined
  }
}
