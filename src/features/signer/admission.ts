import { errorFields, type Log } from '../../core/service/log.js'
import { SECOND } from '../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../lib/errors.js'
import { pause } from '../../lib/kube/pause.js'

/** How long the start waits for a verdict, so that a refusal comes before any port is opened. */
const PATIENCE = 10 * SECOND
/** An API server that has just come back refuses everybody until it has read its roles. */
const REFUSALS_AFTER_ABSENCE = 5

const isRefusal = (error: CertletError): boolean => error instanceof InputError || error.code === 'api-unauthorized'

/** Runs the checks that need Kubernetes until they pass or refuse. An API server that is away does neither. */
export class Admission {
  /** Why it has not passed yet. */
  problem: CertletError | undefined = new CertletError(
    'api-unreachable',
    'Kubernetes has not answered yet',
    'Check the API server.',
  )
  /** Rejects with the refusal. Resolves once it has passed, or `signal` has aborted. */
  readonly verdict: Promise<void>
  /** The same, but it also resolves when the API server turns out to be away. */
  readonly firstWord: Promise<void>

  constructor(check: () => Promise<void>, signal: AbortSignal, log: Log) {
    let away = (): void => {}
    const absent = new Promise<void>((resolve) => {
      away = resolve
      setTimeout(resolve, PATIENCE).unref()
    })
    const aborted = new Promise<void>((resolve) => signal.addEventListener('abort', () => resolve()))
    this.verdict = Promise.race([this.#run(check, signal, log, away), aborted])
    this.firstWord = Promise.race([this.verdict, absent])
  }

  async #run(check: () => Promise<void>, signal: AbortSignal, log: Log, away: () => void): Promise<void> {
    for (let refusalsLeft = 1; !signal.aborted; await pause(SECOND, signal)) {
      try {
        await check()
        this.problem = undefined
        return
      } catch (thrown) {
        const error = asCertletError(thrown)
        if (!isRefusal(error)) refusalsLeft = REFUSALS_AFTER_ABSENCE
        else if (--refusalsLeft === 0) throw new InputError(error.code, error.message, error.hint, { cause: error })
        if (error.message !== this.problem?.message) log('warn', 'waiting-for-kubernetes', errorFields(error))
        this.problem = error
        away()
      }
    }
  }
}
