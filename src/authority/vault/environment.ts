// Where Vault is and who we are come from the operator's environment alone. The cluster folder is shared through git,
// and an address in it would let a commit send everybody's token elsewhere.
import { existsSync } from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'
import { readPemFile } from '../../cluster/pem-file.js'
import { parseVaultMount } from '../../cluster/values.js'
import { InputError, messageOf } from '../../errors.js'
import { hostOf } from '../../net/http.js'
import { parseProxy } from '../../net/proxy.js'
import { type Route, routeFromEnvironment } from '../../net/route.js'
import { printable } from '../../text.js'
import { parseCertificates, toPem } from '../../x509/certificate.js'

export interface AppRole {
  mount: string
  roleId: string
  secretId: string | undefined
}

export interface VaultAccess {
  address: URL
  /** PEM. Without it, the system's roots are trusted. */
  ca: string | undefined
  namespace: string | undefined
  /** A token, or the way to get one. */
  login: string | AppRole
}

type Variable = (name: string) => string | undefined

export const isLoopback = (url: URL): boolean => /^(localhost|127(\.\d+){3}|::1)$/.test(hostOf(url))

export function readVaultAccess(): VaultAccess {
  const variable: Variable = (name) => process.env[name]?.trim() || undefined
  const [caFile, namespace] = [variable('VAULT_CACERT'), variable('VAULT_NAMESPACE')]
  return {
    address: parseAddress(variable('VAULT_ADDR')),
    ca: caFile && readCa(caFile),
    namespace: namespace && headerValue('VAULT_NAMESPACE', namespace),
    login: readLogin(variable),
  }
}

/** As in Vault's own client, its two variables win, and hold whatever NO_PROXY says. */
export function routeToVault(server: URL, env = process.env): Route {
  const source = ['VAULT_PROXY_ADDR', 'VAULT_HTTP_PROXY'].find((name) => env[name]?.trim())
  if (!source) return routeFromEnvironment(server, env)
  const proxy = parseProxy(env[source] ?? '', source)
  if (server.protocol === 'https:' || isLoopback(proxy.url)) return { proxy, source, wayRound: `unset ${source}` }
  const cause = `the token for ${server.origin} would travel unencrypted to the proxy in ${source}`
  throw new InputError('vault-address', cause, `Unset ${source}, or give VAULT_ADDR an https:// address.`)
}

function parseAddress(text: string | undefined): URL {
  const refusal = (cause: string): InputError =>
    new InputError('vault-address', cause, 'Set VAULT_ADDR to an address such as https://vault.example.com:8200.')
  if (!text) throw refusal('the CA key is in Vault, and VAULT_ADDR is not set')
  const url = URL.canParse(text) ? new URL(text) : undefined
  if (url?.protocol !== 'https:' && url?.protocol !== 'http:') throw refusal('VAULT_ADDR is not an https:// address')
  if (url.protocol === 'https:' || isLoopback(url)) return url
  throw refusal(`VAULT_ADDR is ${url.origin}, to which the token would travel unencrypted`)
}

function readCa(path: string): string {
  try {
    const certificates = parseCertificates(readPemFile(path))
    if (certificates.length === 0) throw new Error('it holds no certificate in PEM')
    return toPem(certificates)
  } catch (cause) {
    const hint = "Set it to the file of the CA that signed Vault's own TLS certificate."
    throw new InputError('vault-untrusted', printable(`cannot use VAULT_CACERT: ${messageOf(cause)}`), hint, { cause })
  }
}

function readLogin(variable: Variable): string | AppRole {
  const [token, roleId] = [variable('VAULT_TOKEN'), variable('VAULT_ROLE_ID')]
  if (token) return headerValue('VAULT_TOKEN', token)
  if (roleId) {
    const mount = parseVaultMount(variable('VAULT_APPROLE_MOUNT') ?? 'approle', 'VAULT_APPROLE_MOUNT')
    return { mount, roleId, secretId: variable('VAULT_SECRET_ID') }
  }
  const file = join(homedir(), '.vault-token')
  const saved = existsSync(file) && readPemFile(file).trim()
  if (saved) return headerValue('~/.vault-token', saved)
  const hint = 'Run vault login, or set VAULT_TOKEN, or VAULT_ROLE_ID and VAULT_SECRET_ID.'
  throw new InputError('vault-login', 'there is no token for Vault', hint)
}

function headerValue(source: string, value: string): string {
  if (/^[!-~]{1,8192}$/.test(value)) return value
  throw new InputError('vault-login', `${source} is not one word of plain ASCII`, 'Set it again.')
}
