// A company's directory locks an account after a few wrong passwords. So whatever retries above, a password that was
// refused is held back here, for the whole process.
import { MINUTE, SECOND } from '../duration.js'
import { withTimeout } from './dial.js'
import { type ProxyServer, proxyText } from './proxy.js'
import { ProxyError } from './proxy-failures.js'

interface Standing {
  accepted: boolean
  /** The attempt that the others wait for, while the password is in doubt. */
  trial?: Promise<unknown> | undefined
  refusal?: { error: ProxyError; at: number; restMs: number } | undefined
}

/** Not for ever: a proxy also says 407 while its directory is down. */
const FIRST_REST_MS = MINUTE
const LONGEST_REST_MS = 30 * MINUTE
/** A trial that takes longer is waiting for its own target, which need not be the others'. */
const TRIAL_MS = 5 * SECOND

const standings = new Map<string, Standing>()

/** Runs `attempt`, which sends the proxy's password, or repeats the proxy's recent refusal without asking it. */
export async function sparingTheAccount<T>(proxy: ProxyServer, attempt: () => Promise<T>): Promise<T> {
  if (!proxy.credentials) return attempt()
  const standing = standings.get(proxyText(proxy)) ?? { accepted: false }
  standings.set(proxyText(proxy), standing)
  if (standing.trial) await standing.trial
  const { refusal } = standing
  if (refusal && performance.now() - refusal.at < refusal.restMs) throw refusal.error
  const outcome = attempt().then(
    (value) => {
      Object.assign(standing, { accepted: true, refusal: undefined })
      return value
    },
    (error: unknown) => {
      if (!(error instanceof ProxyError) || error.code !== 'proxy-credentials') throw error
      const restMs = refusal ? Math.min(2 * refusal.restMs, LONGEST_REST_MS) : FIRST_REST_MS
      Object.assign(standing, { accepted: false, refusal: { error, at: performance.now(), restMs } })
      throw error
    },
  )
  if (!standing.accepted) {
    standing.trial ??= withTimeout(outcome, TRIAL_MS)
      .catch(() => undefined)
      .finally(() => Object.assign(standing, { trial: undefined }))
  }
  return outcome
}
