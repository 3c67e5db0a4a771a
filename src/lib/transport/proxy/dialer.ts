import type { Socket } from 'node:net'
import { type Credentials, type ProxyServer, proxyText } from '../../net/proxy.js'
import type { PromptClock } from '../prompt-clock.js'
import { credentialsInEnvironment } from './choice.js'
import type { ProxyLoginGuard } from './login-guard.js'

/** The cluster folder's credentials, if they are for the proxy at this address. */
export type StoredCredentials = (url: URL) => Promise<Credentials | undefined>

/** A command's connections through proxies, and the search for their credentials. */
export class ProxyDialer {
  readonly #gates = new Map<string, Promise<ProxyLoginGuard>>()

  constructor(
    private readonly questions: PromptClock,
    private readonly stored?: StoredCredentials,
  ) {}

  async dial({ url, credentials: given }: ProxyServer, host: string, port: number, timeoutMs: number): Promise<Socket> {
    const fits = (found: Credentials | undefined) => (given && given.user !== found?.user ? undefined : found)
    const proxy = { url, credentials: given?.password ? given : fits(credentialsInEnvironment(url)) }
    const find = async (): Promise<Credentials | undefined> => {
      const { prompter } = this.questions
      const stored = await this.stored?.(url).catch((error: unknown) => (prompter ? undefined : Promise.reject(error)))
      // Without a terminal, a lone user name is a token, which some proxies take with no password.
      return fits(stored) ?? (await this.#ask(url, given?.user)) ?? given
    }
    const label = proxyText(proxy)
    const gate =
      this.#gates.get(label) ??
      import('./login-guard.js').then(({ ProxyLoginGuard }) => new ProxyLoginGuard(proxy, find, this.questions))
    this.#gates.set(label, gate)
    return (await gate).dial(host, port, timeoutMs)
  }

  async #ask({ host }: URL, known: string | undefined): Promise<Credentials | undefined> {
    const { prompter } = this.questions
    if (!prompter) return undefined
    const user = known ?? (await prompter.text(`User name for the proxy ${host}`, 'lasting'))
    return { user, password: await prompter.secret(`Password of ${user} for the proxy ${host}`, 'lasting') }
  }
}
