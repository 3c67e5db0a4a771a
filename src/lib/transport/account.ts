import { userInfo } from 'node:os'

/** The operator's login name. A container's user often has none. */
export function localUser(): string {
  try {
    return userInfo().username
  } catch {
    return process.env.USER ?? process.env.LOGNAME ?? String(process.getuid?.())
  }
}
