import { asCertletError } from '../../lib/errors.js'
import { errorFields, type Log } from './log.js'

/**
 * Makes the /readyz check. Each key of `checks` is the problem to report if that check throws. Clients see only the
 * error's code. The whole error is logged once, unless `isExpected` says that the problem is normal for now.
 */
export function readiness(
  checks: Record<string, () => unknown>,
  log: Log,
  isExpected: (problem: string) => boolean = () => false,
): () => Promise<string | undefined> {
  let lastLogged: string | undefined
  return async () => {
    for (const [problem, check] of Object.entries(checks)) {
      try {
        await check()
      } catch (error) {
        const { code, message } = asCertletError(error)
        if (message !== lastLogged && !isExpected(problem)) {
          log('error', 'not-ready', errorFields(error))
          lastLogged = message
        }
        return `${problem} (${code})`
      }
    }
    if (lastLogged !== undefined) log('info', 'ready')
    lastLogged = undefined
    return undefined
  }
}
