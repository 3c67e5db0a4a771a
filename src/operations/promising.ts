import { codeOf } from '../errors.js'
import { LANES } from './run.js'

/** Undefined from `login` means that it tried none. */
export type Logins = <T>(login: () => T | Promise<T>) => Promise<T>

/** Where SSH is blocked, each login takes a whole timeout. So these stop, if a full round of them reached no node. */
export function whilePromising(): Logins {
  let unreachable = 0
  let reached = false
  return async (login) => {
    if (!reached && unreachable >= LANES) throw new Error(`no login was tried, as the first ${LANES} reached no node`)
    try {
      const result = await login()
      reached ||= result !== undefined
      return result
    } catch (error) {
      if (codeOf(error) === 'unreachable') unreachable++
      else reached = true
      throw error
    }
  }
}
