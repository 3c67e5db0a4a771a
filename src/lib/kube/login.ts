import { MINUTE } from '../duration.js'
import { codeOf } from '../errors.js'
import { HttpClient } from '../net/http.js'
import { quoted } from '../text.js'
import { type Credential, runPlugin } from './exec-plugin.js'
import type { Kubeconfig } from './kubeconfig.js'
import { badKubeconfig, readConfigFile } from './kubeconfig-file.js'

/** The connections and headers for one credential. */
export interface Session {
  http: HttpClient
  headers: Record<string, string | string[]>
  expires: number
}

/** Keeps a kubeconfig's credentials fresh. Requests that run together share one run of its plugin. */
export class Login {
  #current: Promise<Session> | undefined
  readonly #clients = new Map<string | undefined, HttpClient>()

  constructor(
    private readonly config: Kubeconfig,
    private readonly timeoutMs: number,
  ) {}

  /** Whether logging in again can give a different credential. */
  get renewable(): boolean {
    return this.config.plugin !== undefined || this.config.tokenFile !== undefined
  }

  async session(): Promise<Session> {
    const held = this.#current
    const session = await held
    if (session && session.expires > Date.now()) return session
    if (this.#current && this.#current !== held) return this.#current
    this.#current = this.#logIn().catch((error: unknown) => {
      this.#current = undefined
      throw error
    })
    return this.#current
  }

  close(): void {
    for (const client of this.#clients.values()) client.close()
  }

  async #logIn(): Promise<Session> {
    const { basic, impersonation } = this.config
    const credential = await this.#credential()
    const token = credential.token?.trim()
    if (token && /[^ -~]/.test(token)) throw this.#invalid('the token has a line break or another invalid character')
    const authorization = token ? `Bearer ${token}` : basic && `Basic ${Buffer.from(basic).toString('base64')}`
    const headers = { 'user-agent': 'certlet', ...impersonation, ...(authorization ? { authorization } : {}) }
    return { http: this.#clientFor(credential), headers, expires: credential.expires }
  }

  async #credential(): Promise<Credential> {
    const { plugin, token, tokenFile, context } = this.config
    if (plugin) return runPlugin(plugin, this.timeoutMs)
    if (tokenFile === undefined) return { token, expires: Number.POSITIVE_INFINITY }
    const read = await readConfigFile(tokenFile, `the tokenFile of context ${quoted(context)}`).catch(
      (error: unknown) => {
        if (token === undefined) throw error
        return token
      },
    )
    // A projected ServiceAccount token is replaced on disk while it is in use.
    return { token: read, expires: Date.now() + MINUTE }
  }

  /** A connection stays bound to the certificate that opened it. */
  #clientFor({ cert, key }: Credential): HttpClient {
    const { server, route, tls } = this.config
    try {
      const options = { route, timeoutMs: this.timeoutMs, tls: cert ? { ...tls, cert, key } : tls }
      const client = this.#clients.get(cert) ?? new HttpClient(server, options)
      this.#clients.set(cert, client)
      return client
    } catch (error) {
      throw this.#invalid(`the client certificate and key are damaged, encrypted or not a pair (${codeOf(error)})`)
    }
  }

  #invalid(cause: string): Error {
    return badKubeconfig(`context ${quoted(this.config.context)}`, cause)
  }
}
