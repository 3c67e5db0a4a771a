import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { SECOND } from '../../lib/duration.js'
import { asCertletError, type CertletError, InputError } from '../../lib/errors.js'
import { pause } from '../../lib/poll.js'
import { apiUnreachable } from './cluster-access.js'
import { errorFields, type Log } from './log.js'

/** How long start-up waits for the checks, so that a refusal comes before any port is opened. */
const FIRST_ATTEMPT_MS = 10 * SECOND
/** An API server that has just restarted refuses everybody until it has loaded its roles. */
const REFUSALS_AFTER_OUTAGE = 5

const isRefusal = (error: CertletError): boolean => error instanceof InputError || error.code === 'api-unauthorized'

/** The checks are repeated until they pass or refuse. An API server that is down causes neither. */
export class StartupChecks {
  /** Why the checks have not passed yet. */
  problem: CertletError | undefined = apiUnreachable('Kubernetes has not answered yet')
  #refusalsLeft = 1
  #firstAttempt: Promise<void> | undefined

  constructor(
    private readonly check: () => Promise<void>,
    private readonly log: Log,
  ) {}

  /** Makes the first attempt, and waits a while for it. Throws only a refusal. */
  async begin(): Promise<void> {
    this.#firstAttempt = this.#attempt()
    await Promise.race([this.#firstAttempt, sleep(FIRST_ATTEMPT_MS, undefined, { ref: false })])
  }

  /** Resolves once the checks have passed, or `stop` aborts. Throws only a refusal. */
  async finish(stop: AbortSignal): Promise<void> {
    await Promise.race([this.#firstAttempt?.then(() => this.#retry(stop)), stop.aborted || once(stop, 'abort')])
  }

  async #attempt(): Promise<void> {
    try {
      await this.check()
      this.problem = undefined
    } catch (thrown) {
      const error = asCertletError(thrown)
      if (!isRefusal(error)) this.#refusalsLeft = REFUSALS_AFTER_OUTAGE
      else if (--this.#refusalsLeft === 0) throw new InputError(error.code, error.message, error.hint, { cause: error })
      if (error.message !== this.problem?.message) this.log('warn', 'waiting-for-kubernetes', errorFields(error))
      this.problem = error
    }
  }

  async #retry(signal: AbortSignal): Promise<void> {
    while (this.problem && !signal.aborted) {
      await pause(SECOND, signal)
      if (!signal.aborted) await this.#attempt()
    }
  }
}
