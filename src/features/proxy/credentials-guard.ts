import { NotStarted } from '../../core/rollout/node-task.js'
import { codeOf } from '../../lib/errors.js'

export interface Checks {
  withCredentials(): Promise<void>
  anonymously(): Promise<unknown>
}

function signal(): { promise: Promise<void>; resolve(): void } {
  let resolve = (): void => {}
  const promise = new Promise<void>((done) => {
    resolve = done
  })
  return { promise, resolve }
}

const isRefusal = (error: unknown): boolean => codeOf(error) === 'proxy-credentials'

/** Lets nodes try the credentials one at a time until the proxy has accepted them: many failures can lock an account. */
export class CredentialsGuard {
  #state: 'untried' | 'passed' | 'refused' = 'untried'
  #queue: Promise<unknown> = Promise.resolve()
  /** Resolves once a node has failed to reach the proxy. */
  readonly #unreachable = signal()

  /** Once a check has passed, a further node is checked only if that is `needed`. */
  async check(checks: Checks, needed: boolean): Promise<void> {
    if (this.#state === 'untried' && (await this.#checkInTurn(checks))) return
    if (this.#state === 'refused') throw new NotStarted()
    if (needed) await this.#tryCredentials(checks)
  }

  /** Waits for the earlier checks. False if one of them has shown whether the credentials are right. */
  async #checkInTurn(checks: Checks): Promise<boolean> {
    const before = this.#queue
    const done = signal()
    this.#queue = before.then(() => done.promise)
    try {
      // If the proxy does not answer, waiting nodes find that out in parallel, not one timeout after another.
      const mayBeDown = await Promise.race([this.#unreachable.promise.then(() => true), before.then(() => false)])
      if (mayBeDown) await checks.anonymously().catch((error: unknown) => isRefusal(error) || Promise.reject(error))
      await before
      if (this.#state !== 'untried') return false
      await this.#tryCredentials(checks)
      return true
    } finally {
      done.resolve()
    }
  }

  async #tryCredentials(checks: Checks): Promise<void> {
    try {
      await checks.withCredentials()
      if (this.#state === 'untried') this.#state = 'passed'
    } catch (error) {
      if (isRefusal(error)) this.#state = 'refused'
      else this.#unreachable.resolve()
      throw error
    }
  }
}
