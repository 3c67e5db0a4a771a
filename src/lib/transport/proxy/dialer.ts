import type { Socket } from 'node:net'
import { type Credentials, type ProxyServer, proxyText } from '../../net/proxy.js'
import type { PromptClock } from '../prompt-clock.js'
import { credentialsInEnvironment } from './choice.js'
import type { ProxyLoginGuard } from './login-guard.js'

/** The cluster folder's credentials, if they are for the proxy at this address. */
export type StoredCredentials = (url: URL) => Promise<Credentials | undefined>

/** Dials through proxies for one command. Credentials come from the URL, the environment, the folder or a prompt. */
export class ProxyDialer {
  readonly #guards = new Map<string, Promise<ProxyLoginGuard>>()

  constructor(
    private readonly clock: PromptClock,
    private readonly stored?: StoredCredentials,
  ) {}

  async dial({ url, credentials: given }: ProxyServer, host: string, port: number, timeoutMs: number): Promise<Socket> {
    const ifSameUser = (found: Credentials | undefined) => (given && given.user !== found?.user ? undefined : found)
    const proxy = { url, credentials: given?.password ? given : ifSameUser(credentialsInEnvironment(url)) }
    const find = async (): Promise<Credentials | undefined> => {
      const { prompter } = this.clock
      const stored = await this.stored?.(url).catch((error: unknown) => (prompter ? undefined : Promise.reject(error)))
      // Without a terminal, a lone user name is a token, which some proxies take with no password.
      return ifSameUser(stored) ?? (await this.#ask(url, given?.user)) ?? given
    }
    const label = proxyText(proxy)
    const guard =
      this.#guards.get(label) ??
      import('./login-guard.js').then(({ ProxyLoginGuard }) => new ProxyLoginGuard(proxy, find, this.clock))
    this.#guards.set(label, guard)
    return (await guard).dial(host, port, timeoutMs)
  }

  async #ask({ host }: URL, known: string | undefined): Promise<Credentials | undefined> {
    const { prompter } = this.clock
    if (!prompter) return undefined
    const user = known ?? (await prompter.text(`User name for the proxy ${host}`, 'lasting'))
    return { user, password: await prompter.secret(`Password of ${user} for the proxy ${host}`, 'lasting') }
  }
}
