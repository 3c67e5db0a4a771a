import { NotStarted } from '../../core/rollout/node-task.js'
import { codeOf } from '../../lib/errors.js'

export interface Checks {
  /** Asks the proxy with the credentials. */
  login(): Promise<void>
  /** Asks it without them. */
  knock(): Promise<unknown>
}

const isRefusal = (error: unknown): boolean => codeOf(error) === 'proxy-credentials'

/** Lets nodes try the credentials one at a time until the proxy has taken them: many wrong tries lock an account. */
export class CredentialsGuard {
  #state: 'untried' | 'passed' | 'refused' = 'untried'
  #queue: Promise<unknown> = Promise.resolve()
  /** Resolves once a node has failed to reach the proxy. */
  readonly #doubt: Promise<void>
  #raiseDoubt = (): void => {}

  constructor() {
    this.#doubt = new Promise((resolve) => {
      this.#raiseDoubt = resolve
    })
  }

  /** Unless it is `needed` for this node's own sake, a check is made only while none has passed. */
  async check(checks: Checks, needed: boolean): Promise<void> {
    if (this.#state === 'untried' && (await this.#alone(checks))) return
    if (this.#state === 'refused') throw new NotStarted()
    if (needed) await this.#login(checks)
  }

  /** False if another node's check settled the matter meanwhile. */
  async #alone(checks: Checks): Promise<boolean> {
    const before = this.#queue
    let leave = (): void => {}
    const left = new Promise<void>((resolve) => {
      leave = resolve
    })
    this.#queue = before.then(() => left)
    try {
      // If the proxy is silent, nodes find that out side by side, and not each after the other's timeout.
      const doubted = await Promise.race([this.#doubt.then(() => true), before.then(() => false)])
      if (doubted) await checks.knock().catch((error: unknown) => isRefusal(error) || Promise.reject(error))
      await before
      if (this.#state !== 'untried') return false
      await this.#login(checks)
      return true
    } finally {
      leave()
    }
  }

  async #login(checks: Checks): Promise<void> {
    try {
      await checks.login()
      if (this.#state === 'untried') this.#state = 'passed'
    } catch (error) {
      if (isRefusal(error)) this.#state = 'refused'
      else this.#raiseDoubt()
      throw error
    }
  }
}
