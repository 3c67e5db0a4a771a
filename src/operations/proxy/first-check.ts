import { codeOf } from '../../errors.js'
import { NotStarted } from '../visit.js'

export interface Checks {
  /** Asks the proxy with the credentials. Returns warnings. */
  login(): Promise<string[]>
  /** Asks it without them. */
  knock(): Promise<unknown>
}

const isRefusal = (error: unknown): boolean => codeOf(error) === 'proxy-credentials'

/** Lets nodes try the credentials one at a time until the proxy has taken them: many wrong tries lock an account. */
export class FirstCheck {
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
  async check(checks: Checks, needed: boolean): Promise<string[]> {
    if (this.#state === 'untried') {
      const warnings = await this.#alone(checks)
      if (warnings) return warnings
    }
    if (this.#state === 'refused') throw new NotStarted()
    return needed ? this.#login(checks) : []
  }

  /** Undefined if another node's check settled the matter meanwhile. */
  async #alone(checks: Checks): Promise<string[] | undefined> {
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
      return this.#state === 'untried' ? await this.#login(checks) : undefined
    } finally {
      leave()
    }
  }

  async #login(checks: Checks): Promise<string[]> {
    try {
      const warnings = await checks.login()
      if (this.#state === 'untried') this.#state = 'passed'
      return warnings
    } catch (error) {
      if (isRefusal(error)) this.#state = 'refused'
      else this.#raiseDoubt()
      throw error
    }
  }
}
