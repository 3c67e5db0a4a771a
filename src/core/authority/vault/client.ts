import { setTimeout as sleep } from 'node:timers/promises'
import * as z from 'zod/mini'
import { SECOND } from '../../../lib/duration.js'
import { CertletError, codeOf, messageOf } from '../../../lib/errors.js'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'
import { HttpClient, type HttpRequest, type HttpResponse } from '../../../lib/net/http.js'
import { failureOnRoute, ProxyError } from '../../../lib/net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../../../lib/net/route.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable, shorten } from '../../../lib/text.js'
import { type AppRole, routeToVault, type VaultAccess } from './environment.js'

const TIMEOUT = 30 * SECOND
const RETRIES = 3
const MAX_PAUSE = 10 * SECOND
/** Only these statuses mean that the credentials are wrong. */
const WRONG_LOGIN = [400, 401, 403]

export interface VaultResponse {
  status: number
  body: unknown
  /** Vault's error message, safe to print. */
  reason: string
}

const loggedIn = z.object({ auth: z.object({ client_token: z.string() }) })

/** Vault's HTTP API. Its idle connections do not keep the process alive. */
export class VaultClient {
  static #latest: VaultClient | undefined
  readonly #servers = new Map<string, HttpClient>()
  #token: Promise<string> | undefined

  /**
   * Returns the same client while the settings are the same. That is process-wide on purpose: a service keeps its
   * token, and never repeats a refused login.
   */
  static for(access: VaultAccess): VaultClient {
    if (!VaultClient.#latest || JSON.stringify(VaultClient.#latest.access) !== JSON.stringify(access)) {
      VaultClient.#latest = new VaultClient(access)
    }
    return VaultClient.#latest
  }

  constructor(private readonly access: VaultAccess) {}

  /** A POST if there is a body. Throws if Vault is away, fails or refuses the token; any other status is an answer. */
  async call(path: string, json?: object): Promise<VaultResponse> {
    const used = this.#currentToken()
    let answer = await this.#send(path, json, await used)
    // An expired token looks like a missing permission. Requests that fail together share one new login.
    if (answer.status === 403 && typeof this.access.login !== 'string') {
      if (this.#token === used) this.#token = undefined
      answer = await this.#send(path, json, await this.#currentToken())
    }
    if (answer.status !== 403) return answer
    throw new CertletError(
      'vault-forbidden',
      `Vault refuses ${path}: ${answer.reason}`,
      `Log in again if the token has expired. Its policy needs "${json ? 'update' : 'read'}" on that path; see docs/kubelet-ca.md.`,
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
    const { status, body, reason } = await this.#send(`auth/${mount}/login`, { role_id: roleId, secret_id: secretId })
    const token = z.safeParse(loggedIn, body).data?.auth.client_token
    if (token) return token
    if (!WRONG_LOGIN.includes(status)) {
      const cause = `Vault gives no token for the AppRole login at auth/${mount}: ${reason}`
      throw new CertletError('vault-unreachable', cause, 'Check VAULT_ADDR and VAULT_APPROLE_MOUNT.')
    }
    const hint = 'Check VAULT_ROLE_ID and VAULT_SECRET_ID, and start again. A secret ID can expire or be used up.'
    throw new CertletError('vault-login', `Vault refuses the AppRole login at auth/${mount}: ${reason}`, hint)
  }

  async #send(path: string, json: object | undefined, token?: string): Promise<VaultResponse> {
    const { address, namespace, login } = this.access
    const headers = {
      ...this.access.headers,
      'x-vault-request': 'true',
      ...(token && { 'x-vault-token': token }),
      ...(namespace && { 'x-vault-namespace': namespace }),
    }
    const request = { method: json ? 'POST' : 'GET', path: `/v1/${path}`, headers, json }
    let response = await this.#exchange(address, request)
    if (response.status === 307) response = await this.#exchange(this.#activeServer(response), request)
    const { status } = response
    const body = parseJson(response.body)
    const reason =
      errorText(body, [token, typeof login === 'string' ? login : login.secretId]) ?? `HTTP status ${status}`
    if (isTransient(status)) throw unavailable(address, { status, body, reason })
    return { status, body, reason }
  }

  /** A standby names the active server. Only its origin is used, and its certificate is verified with the same CA. */
  #activeServer({ headers: { location = '' } }: HttpResponse): URL {
    if (this.access.refusesRedirect) {
      const cause = 'Vault redirects, and VAULT_DISABLE_REDIRECTS forbids following it'
      throw new CertletError('vault-address', cause, 'Set VAULT_ADDR to the active server.')
    }
    const url = URL.canParse(location) ? new URL(location) : undefined
    const isLocal = url?.protocol === 'http:' && this.access.address.protocol === 'http:' && isLoopback(hostOf(url))
    if (url && (url.protocol === 'https:' || isLocal)) return new URL(url.origin)
    const cause = `Vault redirects to ${url?.origin ?? 'no address'}, to which the token would travel unencrypted`
    throw new CertletError('vault-address', cause, "Set VAULT_ADDR to the active server, or correct Vault's api_addr.")
  }

  /** Any request may be sent again: at worst Vault signs twice, and the first certificate is never used. */
  async #exchange(server: URL, request: HttpRequest): Promise<HttpResponse> {
    const { ca, cert, key, servername, timeoutMs = TIMEOUT, retries = RETRIES } = this.access
    const route = routeToVault(server)
    const options = { route, timeoutMs, maxBytes: 1024 * 1024, tls: { ca, cert, key, servername } }
    const client = this.#servers.get(server.href) ?? new HttpClient(server, options)
    this.#servers.set(server.href, client)
    for (let retry = 0; ; retry++) {
      try {
        const response = await client.request(request)
        if (retry >= retries || !isTransient(response.status)) return response
        await sleep(Math.min(Number(response.headers['retry-after']) * SECOND || 250 * 2 ** retry, MAX_PAUSE))
      } catch (error) {
        // An idle connection may have been closed.
        if (retry > 0 || codeOf(error) !== 'ECONNRESET') throw requestFailed(server, route, ca !== undefined, error)
      }
    }
  }
}

/** A replica that is behind, a rate limit, or a failure of Vault or of a load balancer in front of it. */
const isTransient = (status: number): boolean => status === 412 || status === 429 || status >= 500

/** A failure of Vault itself, and not of the request or the credentials. Its `cause` is the answer. */
function unavailable(address: URL, answer: VaultResponse): CertletError {
  const { status, reason } = answer
  if (status === 503 && /sealed/i.test(reason))
    return new CertletError('vault-sealed', `Vault at ${address.origin} is sealed`, 'Run: vault operator unseal')
  const state = { 429: 'is busy', 500: 'failed' }[status] ?? 'is down'
  const message = `Vault at ${address.origin}${describeRoute(routeToVault(address))} ${state}: ${reason}`
  const hint = status === 429 ? "Try again, or raise Vault's rate limit quota." : 'Run: vault status'
  return new CertletError('vault-unreachable', message, hint, { cause: answer })
}

const failure = z.object({ errors: z.array(z.string()).check(z.minLength(1)) })

/** Only Vault's own list of errors is repeated: a proxy's error page may echo the request. */
function errorText(body: unknown, secrets: (string | undefined)[]): string | undefined {
  let text = z.safeParse(failure, body).data?.errors.join('; ')
  for (const secret of secrets) if (secret) text = text?.replaceAll(secret, '…')
  return text && printable(shorten(text.replace(/^\d+ errors? occurred:\s+\* /, '').replace(/\s+/g, ' '), 300).trim())
}

export function requestFailed({ origin }: URL, route: Route, ownCa: boolean, cause: unknown): CertletError {
  const cannot = `cannot reach Vault at ${origin}`
  if (cause instanceof ProxyError) return failureOnRoute(cannot, route, cause)
  const code = codeOf(cause) ?? ''
  const message = `${cannot}${describeRoute(route)}: ${printable(shorten(messageOf(cause).trim()))}`
  const error = (name: string, hint: string): CertletError => new CertletError(name, message, hint, { cause })
  // A TLS alert means that the server rejected the client.
  if (/ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)/.test(code)) {
    const hint = 'Set VAULT_CLIENT_CERT and VAULT_CLIENT_KEY to a client certificate that Vault accepts.'
    return error('vault-client-certificate', hint)
  }
  if (code === 'ERR_TLS_CERT_ALTNAME_INVALID') {
    return error('vault-untrusted', "Put a name from Vault's certificate in VAULT_ADDR, or in VAULT_TLS_SERVER_NAME.")
  }
  if (/CERT|SIGNATURE|ISSUER/.test(code)) {
    const trustHint = `add its CA to ${ownCa ? 'VAULT_CACERT' : "the system's roots"}`
    const hint = "Set VAULT_CACERT to the CA of Vault's own certificate."
    return error('vault-untrusted', withInterceptionHint(hint, route, trustHint))
  }
  return error('vault-unreachable', withBypassHint('Check VAULT_ADDR, and that Vault is running.', route))
}
