import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { SECOND } from '../../duration.js'
import { CertletError, codeOf, messageOf } from '../../errors.js'
import { HttpClient, type HttpRequest, type HttpResponse, jsonOf } from '../../net/http.js'
import { failureOnRoute, ProxyError } from '../../net/proxy-failures.js'
import { orGoDirect, orIntercepted, type Route, through } from '../../net/route.js'
import { printable, shorten } from '../../text.js'
import { type AppRole, isLoopback, routeToVault, type VaultAccess } from './environment.js'

export interface Answer {
  status: number
  body: unknown
  /** Vault's own words on a failure, safe to print. */
  said: string
}

const TIMEOUT = 30 * SECOND
const RETRIES = 3
/** A replica that is behind, and a rate limit. */
const TRY_AGAIN = [412, 429]

const failure = z.object({ errors: z.array(z.string()).check(z.minLength(1)) })
const loggedIn = z.object({ auth: z.object({ client_token: z.string() }) })

/** Vault's HTTP API. Its idle connections do not keep the process alive. */
export class VaultClient {
  readonly #servers = new Map<string, HttpClient>()
  #token: Promise<string> | undefined

  constructor(private readonly access: VaultAccess) {}

  /** A POST if there is a body. Throws if Vault is away, is sealed or refuses the token; any other status is an answer. */
  async call(path: string, json?: object): Promise<Answer> {
    const used = this.#currentToken()
    let answer = await this.#send(path, json, await used)
    // An expired token looks like a missing right. Requests that fail together share one new login.
    if (answer.status === 403 && typeof this.access.login !== 'string') {
      if (this.#token === used) this.#token = undefined
      answer = await this.#send(path, json, await this.#currentToken())
    }
    if (answer.status !== 403) return answer
    throw new CertletError(
      'vault-forbidden',
      `Vault refuses ${path}: ${answer.said}`,
      `Log in again if the token has expired. Its policy needs "${json ? 'update' : 'read'}" on that path; see docs/vault.md.`,
    )
  }

  #currentToken(): Promise<string> {
    const { login } = this.access
    if (typeof login === 'string') return Promise.resolve(login)
    this.#token ??= this.#logIn(login).catch((error: unknown) => {
      // Wrong credentials are not tried again for every node: Vault would lock the role out.
      if (codeOf(error) !== 'vault-login') this.#token = undefined
      throw error
    })
    return this.#token
  }

  async #logIn({ mount, roleId, secretId }: AppRole): Promise<string> {
    const { body, said } = await this.#send(`auth/${mount}/login`, { role_id: roleId, secret_id: secretId })
    const token = z.safeParse(loggedIn, body).data?.auth.client_token
    if (token) return token
    const hint = 'Check VAULT_ROLE_ID and VAULT_SECRET_ID. A secret ID can expire or be used up.'
    throw new CertletError('vault-login', `Vault refuses the AppRole login at auth/${mount}: ${said}`, hint)
  }

  async #send(path: string, json: object | undefined, token?: string): Promise<Answer> {
    const { address, namespace, login } = this.access
    const headers = {
      'x-vault-request': 'true',
      ...(token && { 'x-vault-token': token }),
      ...(namespace && { 'x-vault-namespace': namespace }),
    }
    const request = { method: json ? 'POST' : 'GET', path: `/v1/${path}`, headers, json }
    let response = await this.#exchange(address, request)
    if (response.status === 307) response = await this.#exchange(this.#activeServer(response), request)
    const { status } = response
    const body = jsonOf(response)
    const said = wordsOf(body, [token, typeof login === 'string' ? login : login.secretId]) ?? `HTTP status ${status}`
    if (status !== 503) return { status, body, said }
    if (/sealed/i.test(said)) {
      throw new CertletError('vault-sealed', `Vault at ${address.origin} is sealed`, 'Run: vault operator unseal')
    }
    const cause = `Vault at ${address.origin}${through(routeToVault(address))} is down: ${said}`
    throw new CertletError('vault-unreachable', cause, 'Run: vault status')
  }

  /** A standby names the active server. Only its origin is taken, and it must prove itself by the same CA. */
  #activeServer({ headers: { location = '' } }: HttpResponse): URL {
    const url = URL.canParse(location) ? new URL(location) : undefined
    const isLocal = url?.protocol === 'http:' && this.access.address.protocol === 'http:' && isLoopback(url)
    if (url && (url.protocol === 'https:' || isLocal)) return new URL(url.origin)
    const cause = `Vault redirects to ${url?.origin ?? 'no address'}, to which the token would travel unencrypted`
    throw new CertletError('vault-address', cause, "Set VAULT_ADDR to the active server, or correct Vault's api_addr.")
  }

  async #exchange(server: URL, request: HttpRequest): Promise<HttpResponse> {
    const { ca } = this.access
    const route = routeToVault(server)
    const options = { route, timeoutMs: TIMEOUT, maxBytes: 1024 * 1024, tls: { ca } }
    const client = this.#servers.get(server.href) ?? new HttpClient(server, options)
    this.#servers.set(server.href, client)
    for (let retry = 0; ; retry++) {
      try {
        const response = await client.request(request)
        if (retry === RETRIES || !TRY_AGAIN.includes(response.status)) return response
        await sleep(250 * 2 ** retry)
      } catch (error) {
        // An idle connection may have been closed. At worst Vault signs twice, and nobody gets the first.
        if (retry > 0 || codeOf(error) !== 'ECONNRESET') throw noAnswer(server, route, ca !== undefined, error)
      }
    }
  }
}

/** Only Vault's own list of errors is repeated: a proxy's error page may echo the request. */
function wordsOf(body: unknown, secrets: (string | undefined)[]): string | undefined {
  let words = z.safeParse(failure, body).data?.errors.join('; ')
  for (const secret of secrets) if (secret) words = words?.replaceAll(secret, '…')
  return words && printable(shorten(words.replace(/^\d+ errors? occurred:\s+\* /, '').replace(/\s+/g, ' '), 300).trim())
}

function noAnswer({ origin }: URL, route: Route, ownCa: boolean, cause: unknown): CertletError {
  const cannot = `cannot reach Vault at ${origin}`
  if (cause instanceof ProxyError) return failureOnRoute(cannot, route, cause)
  const message = `${cannot}${through(route)}: ${printable(shorten(messageOf(cause).trim()))}`
  if (/CERT|SIGNATURE|ISSUER/.test(codeOf(cause) ?? '')) {
    const trustIt = `add its CA to ${ownCa ? 'VAULT_CACERT' : 'NODE_EXTRA_CA_CERTS'}`
    const hint = orIntercepted("Set VAULT_CACERT to the CA of Vault's own certificate.", route, trustIt)
    return new CertletError('vault-untrusted', message, hint, { cause })
  }
  const hint = orGoDirect('Check VAULT_ADDR, and that Vault is running.', route)
  return new CertletError('vault-unreachable', message, hint, { cause })
}
