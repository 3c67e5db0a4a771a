// Vault's address and the login come only from the operator's environment. The cluster folder is shared through git,
// and an address in it would let a commit send everybody's token elsewhere.

import { createPrivateKey, X509Certificate } from 'node:crypto'
import { existsSync, readdirSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { createSecureContext } from 'node:tls'
import * as z from 'zod/mini'
import { parseDuration } from '../../../lib/duration.js'
import { codeOf, InputError, messageOf } from '../../../lib/errors.js'
import { hostOf, isLoopback } from '../../../lib/net/dial.js'
import type { TlsOptions } from '../../../lib/net/handshake.js'
import { parseProxy } from '../../../lib/net/proxy.js'
import { type Route, routeFromEnvironment } from '../../../lib/net/route.js'
import { certificatesIn } from '../../../lib/net/system-roots.js'
import { parseJson } from '../../../lib/parse-json.js'
import { printable } from '../../../lib/text.js'
import { parseCertificates } from '../../../lib/x509/certificate.js'
import { parseVaultMount } from '../../folder/config/values.js'
import { readPemFile } from '../../folder/pem-file.js'

export interface AppRole {
  mount: string
  roleId: string
  secretId: string | undefined
}

export interface VaultAccess extends Pick<TlsOptions, 'ca' | 'cert' | 'key' | 'servername'> {
  address: URL
  namespace: string | undefined
  headers?: Record<string, string>
  timeoutMs?: number | undefined
  retries?: number | undefined
  refusesRedirect?: boolean
  /** A token, or an AppRole to get one with. Empty if a Vault Agent adds its own token. */
  login: string | AppRole
}

const extraHeaders = z.record(
  z.string().check(z.regex(/^(?!x-vault-)[\w!#$%&'*+.^`|~-]+$/i)),
  z.string().check(z.regex(/^[ -~]*$/)),
)

const variable = (name: string): string | undefined => process.env[name]?.trim() || undefined

export function readVaultAccess(): VaultAccess {
  const agent = variable('VAULT_AGENT_ADDR')
  // As in Vault's own client, a Vault Agent comes first. One on a Unix socket is ignored.
  const viaAgent = agent !== undefined && !agent.startsWith('unix:')
  return {
    address: readAddress(viaAgent ? 'VAULT_AGENT_ADDR' : 'VAULT_ADDR'),
    ca: readCa(),
    ...readClientPair(),
    servername: variable('VAULT_TLS_SERVER_NAME'),
    namespace: headerValue('VAULT_NAMESPACE'),
    headers: readHeaders(variable('VAULT_HEADERS')),
    timeoutMs: readTimeout(variable('VAULT_CLIENT_TIMEOUT')),
    retries: readRetries(variable('VAULT_MAX_RETRIES')),
    refusesRedirect: /^(1|t|true)$/i.test(variable('VAULT_DISABLE_REDIRECTS') ?? ''),
    login: readLogin(viaAgent),
  }
}

/** As in Vault's own client, its two variables override HTTPS_PROXY and NO_PROXY. */
export function routeToVault(server: URL, env = process.env): Route {
  const source = ['VAULT_PROXY_ADDR', 'VAULT_HTTP_PROXY'].find((name) => env[name]?.trim())
  if (!source) return routeFromEnvironment(server, env)
  const proxy = parseProxy(env[source] ?? '', source)
  if (server.protocol === 'https:' || isLoopback(hostOf(proxy.url)))
    return { proxy, source, bypassHint: `unset ${source}` }
  const cause = `the token for ${server.origin} would travel unencrypted to the proxy in ${source}`
  throw new InputError('vault-address', cause, `Unset ${source}, or give VAULT_ADDR an https:// address.`)
}

function readAddress(name: string): URL {
  const refusal = (cause: string): InputError =>
    new InputError('vault-address', cause, `Set ${name} to an address such as https://vault.example.com:8200.`)
  const text = variable(name)
  if (!text) throw refusal(`the CA key is in Vault, and ${name} is not set`)
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') throw refusal(`${name} is not an https:// address`)
  if (url.protocol === 'https:' || isLoopback(hostOf(url))) return url
  throw refusal(`${name} is ${url.origin}, to which the token would travel unencrypted`)
}

function readTimeout(text = '0'): number | undefined {
  const timeoutMs = parseDuration(/^\d+$/.test(text) ? `${text}s` : text)
  if (timeoutMs === undefined) {
    throw new InputError('vault-setting', 'VAULT_CLIENT_TIMEOUT is not a length of time', 'Set it to one such as 60s.')
  }
  // Vault's client takes zero for "not set".
  return timeoutMs || undefined
}

function readRetries(text: string | undefined): number | undefined {
  if (text === undefined) return undefined
  if (/^\d{1,9}$/.test(text)) return Number(text)
  throw new InputError('vault-setting', 'VAULT_MAX_RETRIES is not a whole number', 'Set it to one such as 3.')
}

/** The headers may hold a gateway's login, so no error quotes them. */
function readHeaders(text = '{}'): Record<string, string> {
  const headers = z.safeParse(extraHeaders, parseJson(text)).data
  if (headers) return Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]))
  const hint = 'Set it to JSON such as {"X-Team": "a"}, in plain ASCII and with no name that begins X-Vault-.'
  throw new InputError('vault-setting', 'VAULT_HEADERS is not a set of HTTP headers', hint)
}

function readLogin(viaAgent: boolean): string | AppRole {
  const token = headerValue('VAULT_TOKEN')
  if (token) return token
  const roleId = variable('VAULT_ROLE_ID')
  if (roleId) {
    const mount = parseVaultMount(variable('VAULT_APPROLE_MOUNT') ?? 'approle', 'VAULT_APPROLE_MOUNT')
    return { mount, roleId, secretId: variable('VAULT_SECRET_ID') }
  }
  const file = join(homedir(), '.vault-token')
  const saved = existsSync(file) && headerValue('~/.vault-token', readPemFile(file).trim())
  if (saved) return saved
  if (viaAgent) return ''
  const hint = 'Run vault login, or set VAULT_TOKEN, or VAULT_ROLE_ID and VAULT_SECRET_ID.'
  throw new InputError('vault-login', 'there is no token for Vault', hint)
}

function headerValue(source: string, value = variable(source)): string | undefined {
  if (!value || /^[!-~]{1,8192}$/.test(value)) return value
  throw new InputError('vault-login', `${source} is not one word of plain ASCII`, 'Set it again.')
}

const inText = (text: string): string[] => parseCertificates(text).map(({ pem }) => pem)

/** In the order of precedence of Vault's own client. */
const CA_SOURCES: Record<string, (value: string) => string[]> = {
  VAULT_CACERT: (path) => inText(readPemFile(path)),
  VAULT_CACERT_BYTES: inText,
  VAULT_CAPATH: (folder) =>
    certificatesIn(readdirSync(folder, { recursive: true, encoding: 'utf8' }).map((name) => join(folder, name))),
}

function readCa(): string | undefined {
  for (const [name, read] of Object.entries(CA_SOURCES)) {
    const value = variable(name)
    if (!value) continue
    try {
      const certificates = read(value)
      if (certificates.length === 0) throw new Error('it holds no certificate in PEM')
      return [...new Set(certificates)].join('\n')
    } catch (cause) {
      const hint = "Set it to the CA that signed Vault's own TLS certificate."
      throw new InputError('vault-untrusted', printable(`cannot use ${name}: ${messageOf(cause)}`), hint, { cause })
    }
  }
  return undefined
}

function readClientPair(): Pick<TlsOptions, 'cert' | 'key'> {
  if (!variable('VAULT_CLIENT_CERT') && !variable('VAULT_CLIENT_KEY')) return {}
  const hint =
    'Set VAULT_CLIENT_CERT and VAULT_CLIENT_KEY to the files of a certificate and its unencrypted key, in PEM.'
  const refusal = (cause: string): InputError => new InputError('vault-client-certificate', cause, hint)
  const read = (name: string): string => {
    const path = variable(name)
    if (!path) throw refusal(`${name} is not set`)
    try {
      return readPemFile(path)
    } catch (error) {
      // A system error quotes the path, which by mistake may be the key itself.
      throw refusal(`cannot read ${name}: ${codeOf(error) ?? messageOf(error)}`)
    }
  }
  const pair = { cert: read('VAULT_CLIENT_CERT'), key: read('VAULT_CLIENT_KEY') }
  try {
    if (!new X509Certificate(pair.cert).checkPrivateKey(createPrivateKey(pair.key))) throw new Error('no pair')
    createSecureContext({ ...pair, ca: [] })
    return pair
  } catch {
    throw refusal('VAULT_CLIENT_CERT and VAULT_CLIENT_KEY are damaged, encrypted or not a pair')
  }
}
