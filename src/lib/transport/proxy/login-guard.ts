import type { Socket } from 'node:net'
import { asCertletError, CertletError, codeOf } from '../../errors.js'
import type { Credentials, ProxyServer } from '../../net/proxy.js'
import { sparingTheAccount } from '../../net/proxy-login.js'
import { dialThrough } from '../../net/tunnel.js'
import type { PromptClock } from '../prompt-clock.js'

/** The proxy's answer says that it had no quarrel with the login. A 403 may come before it looks at one. */
const ADMITTED: readonly unknown[] = [undefined, 'proxy-upstream']

/** One proxy, for all nodes. Dials go one at a time until it admits one, as a wrong password tried often locks the account. */
export class ProxyLoginGuard {
  #proxy: ProxyServer
  #admitted = false
  #trial: Promise<unknown> | undefined
  /** Once set, the proxy is asked nothing more. */
  #refusal: CertletError | undefined

  /** `find` is asked once, when the proxy turns out to want credentials. */
  constructor(
    proxy: ProxyServer,
    private readonly find: () => Promise<Credentials | undefined>,
    private readonly questions: PromptClock,
  ) {
    this.#proxy = proxy
  }

  async dial(host: string, port: number, timeoutMs: number): Promise<Socket> {
    while (this.#trial) {
      const failure = await this.#trial
      // Or each node in the queue would wait out a dead proxy in turn.
      if (failure instanceof CertletError && failure.code === 'proxy-unreachable') throw copyOf(failure)
    }
    if (this.#refusal) throw copyOf(this.#refusal)
    if (!this.#admitted) return this.#dialFirst(host, port, timeoutMs)
    const used = this.#proxy
    try {
      return await dialSparingly(used, host, port, timeoutMs)
    } catch (error) {
      if (codeOf(error) !== 'proxy-credentials') throw error
      if (used.credentials) throw this.#giveUp(error)
      // It lets strangers reach some hosts, but not this one.
      if (used === this.#proxy) this.#admitted = false
      return this.dial(host, port, timeoutMs)
    }
  }

  #dialFirst(host: string, port: number, timeoutMs: number): Promise<Socket> {
    // The nodes in the queue must not run out of time because this one is down.
    const dialling = this.questions.offTheClock(() => this.#logIn(host, port, timeoutMs))
    const judge = (failure: CertletError | undefined): CertletError | undefined => {
      this.#admitted = ADMITTED.includes(failure?.code)
      this.#trial = undefined
      return failure
    }
    this.#trial = dialling.then(() => undefined, asCertletError).then(judge)
    return dialling
  }

  async #logIn(host: string, port: number, timeoutMs: number): Promise<Socket> {
    try {
      return await dialSparingly(this.#proxy, host, port, timeoutMs)
    } catch (error) {
      if (codeOf(error) !== 'proxy-credentials') throw error
      if (this.#proxy.credentials) throw this.#giveUp(error)
      const credentials = await this.find().catch((failure: unknown) => Promise.reject(this.#giveUp(failure)))
      if (!credentials) throw this.#giveUp(error)
      this.#proxy = { ...this.#proxy, credentials }
      return this.#logIn(host, port, timeoutMs)
    }
  }

  #giveUp(error: unknown): CertletError {
    this.#refusal = asCertletError(error)
    return copyOf(this.#refusal)
  }
}

/** The Kubernetes client or Vault's may have had this password refused already. */
const dialSparingly: typeof dialThrough = (proxy, ...rest) =>
  sparingTheAccount(proxy, () => dialThrough(proxy, ...rest))

/** Callers write their node's name into an error, so no two may share one. */
function copyOf({ code, message, hint }: CertletError): CertletError {
  return new CertletError(code, message, hint)
}
