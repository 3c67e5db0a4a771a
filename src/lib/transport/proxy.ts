// The proxy that the operator chose for SSH or for kubelets, and its credentials.

import type { Socket } from 'node:net'
import { asCertletError, CertletError, codeOf, tryOr } from '../errors.js'
import { memoize } from '../memoize.js'
import { hostPort } from '../net/dial.js'
import { noProxyMatcher } from '../net/no-proxy.js'
import { type Credentials, type ProxyServer, parseProxy, portOf, proxyText, variableIn } from '../net/proxy.js'
import { ProxyClient } from '../net/proxy-client.js'
import { routeFromEnvironment } from '../net/route.js'
import type { PromptClock } from './prompt-clock.js'

/** What the operator asked for. With "env", HTTPS_PROXY and NO_PROXY decide for each host. */
export type ProxyChoice = ProxyServer | 'env' | 'none'

const PROXY_VARIABLES = ['CERTLET_SSH_PROXY', 'HTTPS_PROXY', 'HTTP_PROXY']
/** The outcomes that show that the proxy accepted the login. A 403 may come before it checks one. */
const ACCEPTED: readonly unknown[] = [undefined, 'proxy-upstream']

export const isProxy = (choice: ProxyChoice | undefined) => choice !== undefined && choice !== 'none'

export function parseProxyChoice(text: string, what: string): ProxyChoice {
  const keyword = text.trim().toLowerCase()
  return keyword === 'env' || keyword === 'none' ? keyword : parseProxy(text, what)
}

/** Undefined for a direct connection. Loopback is always direct: through a proxy, it would be the proxy's own machine. */
export function proxyTo(choice: ProxyChoice | undefined, host: string, port: number): ProxyServer | undefined {
  if (!isProxy(choice)) return undefined
  if (choice !== 'env') return noProxyMatcher('')(host, port) ? undefined : choice
  const target = `https://${hostPort(host, port)}`
  const route = URL.canParse(target) ? routeFromEnvironment(new URL(target)) : 'direct'
  return route === 'direct' ? undefined : route.proxy
}

export const isSameProxy = (a: URL, b: URL): boolean => a.hostname === b.hostname && portOf(a) === portOf(b)

/** Explains an unreachable host when only one of HTTPS_PROXY and "env" is set, as often happens under cron or sudo. */
export function suggestProxy(choice: ProxyChoice | undefined, error: unknown): unknown {
  if (!(error instanceof CertletError) || error.code !== 'unreachable') return error
  const variable = variableIn(process.env, 'HTTPS_PROXY')
  if (choice === 'env' && !variable) {
    const message = `${error.message} (dialled directly, as HTTPS_PROXY is not set)`
    return new CertletError(error.code, message, error.hint, { cause: error })
  }
  if (choice !== undefined || !variable) return error
  const hint = `${error.hint} SSH follows ${variable.name} only with: --ssh-proxy env`
  return new CertletError(error.code, error.message, hint, { cause: error })
}

/** The cluster folder's credentials, if they are for the proxy at this address. */
export type StoredCredentials = (url: URL) => Promise<Credentials | undefined>

/** Dials through proxies for one command. Credentials come from the URL, the environment, the folder or a prompt. */
export class ProxyDialer {
  readonly #guard = memoize((_label: string, proxy: ProxyServer, given: Credentials | undefined) => {
    return new LoginGuard(proxy, () => this.#findCredentials(proxy.url, given), this.clock)
  })

  constructor(
    private readonly clock: PromptClock,
    private readonly stored?: StoredCredentials,
  ) {}

  async dial({ url, credentials: given }: ProxyServer, host: string, port: number, timeoutMs: number): Promise<Socket> {
    const proxy = { url, credentials: given?.password ? given : ifSameUser(given, credentialsInEnvironment(url)) }
    return this.#guard(proxyText(proxy), proxy, given).dial(host, port, timeoutMs)
  }

  async #findCredentials(url: URL, given: Credentials | undefined): Promise<Credentials | undefined> {
    const { prompter } = this.clock
    const stored = await this.stored?.(url).catch((error: unknown) => (prompter ? undefined : Promise.reject(error)))
    if (ifSameUser(given, stored)) return stored
    // Without a terminal, a lone user name is a token, which some proxies take with no password.
    if (!prompter) return given
    const user = given?.user ?? (await prompter.text(`User name for the proxy ${url.host}`, 'lasting'))
    return { user, password: await prompter.secret(`Password of ${user} for the proxy ${url.host}`, 'lasting') }
  }
}

const ifSameUser = (given?: Credentials, found?: Credentials) =>
  given && given.user !== found?.user ? undefined : found

/** Only from a variable that names the same proxy. */
function credentialsInEnvironment(url: URL): Credentials | undefined {
  for (const name of PROXY_VARIABLES) {
    // This is only a search for a password. The client that uses the variable reports that it is invalid.
    const named = tryOr(undefined, () => parseProxy(variableIn(process.env, name)?.value ?? '', name))
    if (named?.credentials?.password && isSameProxy(named.url, url)) return named.credentials
  }
  return undefined
}

/** Dials one node at a time until the proxy accepts the login, because repeating a wrong password locks the account. */
class LoginGuard {
  #client: ProxyClient
  #accepted = false
  #trial: Promise<unknown> | undefined
  /** Once this is set, the proxy is not contacted again. */
  #refusal: CertletError | undefined

  /** `findCredentials` is called once, if the proxy asks for a login. */
  constructor(
    proxy: ProxyServer,
    private readonly findCredentials: () => Promise<Credentials | undefined>,
    private readonly clock: PromptClock,
  ) {
    this.#client = new ProxyClient(proxy)
  }

  async dial(host: string, port: number, timeoutMs: number): Promise<Socket> {
    while (this.#trial) {
      const failure = await this.#trial
      // Otherwise each queued node would wait for a dead proxy in turn.
      if (failure instanceof CertletError && failure.code === 'proxy-unreachable') throw copyOf(failure)
    }
    if (this.#refusal) throw copyOf(this.#refusal)
    if (!this.#accepted) return this.#dialFirst(host, port, timeoutMs)
    const used = this.#client
    try {
      return await used.tunnel(host, port, timeoutMs)
    } catch (error) {
      if (codeOf(error) !== 'proxy-credentials') throw error
      if (used.proxy.credentials) throw this.#giveUp(error)
      // The proxy allows some hosts without a login, but not this one.
      if (used === this.#client) this.#accepted = false
      return this.dial(host, port, timeoutMs)
    }
  }

  #dialFirst(host: string, port: number, timeoutMs: number): Promise<Socket> {
    // The nodes in the queue must not run out of time because this one is down.
    const dialling = this.clock.whilePaused(() => this.#logIn(host, port, timeoutMs))
    const endTrial = (failure: CertletError | undefined): CertletError | undefined => {
      this.#accepted = ACCEPTED.includes(failure?.code)
      this.#trial = undefined
      return failure
    }
    this.#trial = dialling.then(() => undefined, asCertletError).then(endTrial)
    return dialling
  }

  async #logIn(host: string, port: number, timeoutMs: number): Promise<Socket> {
    try {
      return await this.#client.tunnel(host, port, timeoutMs)
    } catch (error) {
      if (codeOf(error) !== 'proxy-credentials') throw error
      if (this.#client.proxy.credentials) throw this.#giveUp(error)
      const credentials = await this.findCredentials().catch((failure) => Promise.reject(this.#giveUp(failure)))
      if (!credentials) throw this.#giveUp(error)
      this.#client = new ProxyClient({ ...this.#client.proxy, credentials })
      return this.#logIn(host, port, timeoutMs)
    }
  }

  #giveUp(error: unknown): CertletError {
    this.#refusal = asCertletError(error)
    return copyOf(this.#refusal)
  }
}

/** Callers write their node's name into an error, so no two may share one. */
function copyOf({ code, message, hint }: CertletError): CertletError {
  return new CertletError(code, message, hint)
}
