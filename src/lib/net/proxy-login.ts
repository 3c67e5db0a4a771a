// A company's directory locks an account after a few wrong passwords. So a password that a proxy has refused is not
// sent again for a while. This state is process-wide on purpose: it must hold for every client and every retry loop.

import { MINUTE, SECOND } from '../duration.js'
import { memoize } from '../memoize.js'
import { withTimeout } from './dial.js'
import { type ProxyServer, proxyText } from './proxy.js'
import { ProxyError } from './proxy-failures.js'

interface LoginState {
  accepted: boolean
  /** Until the password is accepted, other attempts wait for this one. */
  trial?: Promise<unknown> | undefined
  refusal?: { error: ProxyError; at: number; backoffMs: number } | undefined
}

/** A refusal expires, because a proxy also sends 407 while its directory is down. */
const FIRST_BACKOFF_MS = MINUTE
const MAX_BACKOFF_MS = 30 * MINUTE
/** A longer trial is waiting for its own target, which should not delay the others. */
const TRIAL_MS = 5 * SECOND

const loginState = memoize((_proxy: string): LoginState => ({ accepted: false }))

/** Runs `attempt`, which sends the proxy's password. After a recent refusal, throws that refusal instead. */
export async function withLoginBackoff<T>(proxy: ProxyServer, attempt: () => Promise<T>): Promise<T> {
  if (!proxy.credentials) return attempt()
  const login = loginState(proxyText(proxy))
  if (login.trial) await login.trial
  const { refusal } = login
  if (refusal && performance.now() - refusal.at < refusal.backoffMs) throw refusal.error
  const outcome = attempt().then(
    (value) => {
      Object.assign(login, { accepted: true, refusal: undefined })
      return value
    },
    (error: unknown) => {
      if (!(error instanceof ProxyError) || error.code !== 'proxy-credentials') throw error
      const backoffMs = refusal ? Math.min(2 * refusal.backoffMs, MAX_BACKOFF_MS) : FIRST_BACKOFF_MS
      Object.assign(login, { accepted: false, refusal: { error, at: performance.now(), backoffMs } })
      throw error
    },
  )
  if (!login.accepted) {
    login.trial ??= withTimeout(outcome, TRIAL_MS)
      .catch(() => undefined)
      .finally(() => Object.assign(login, { trial: undefined }))
  }
  return outcome
}
