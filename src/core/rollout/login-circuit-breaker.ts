import { CertletError, codeOf } from '../../lib/errors.js'
import { CONCURRENCY } from '../context/node-connections.js'

/** `login` returns undefined if it tried no login. */
export type Logins = <T>(login: () => T | Promise<T>) => Promise<T>

/**
 * Where SSH is blocked each login takes a whole timeout, and where the key is refused each counts towards a ban.
 * So logins stop once a full round of them has failed and none has worked.
 */
export function loginCircuitBreaker(): Logins {
  const underWay = new Set<Promise<unknown>>()
  let failures = 0
  let worked = false
  const isOpen = (): boolean => !worked && failures >= CONCURRENCY
  async function counted<T>(login: () => T | Promise<T>): Promise<T> {
    try {
      const result = await login()
      worked ||= result !== undefined
      return result
    } catch (error) {
      if (codeOf(error) === 'no-handshake') worked = true
      else failures++
      throw error
    }
  }
  return async (login) => {
    // A refusal comes much sooner than a success.
    if (isOpen()) await Promise.allSettled(underWay)
    if (isOpen()) {
      const hint = 'Repair the login to the first nodes, then run this again.'
      throw new CertletError('not-tried', `no login was tried, as the first ${CONCURRENCY} all failed`, hint)
    }
    const attempt = counted(login)
    underWay.add(attempt)
    return attempt.finally(() => underWay.delete(attempt))
  }
}
