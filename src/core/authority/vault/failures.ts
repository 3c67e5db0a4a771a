import * as z from 'zod/mini'
import { CertletError, codeOf, messageOf } from '../../../lib/errors.js'
import { failureOnRoute, ProxyError } from '../../../lib/net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../../../lib/net/route.js'
import { printable, shorten } from '../../../lib/text.js'

export interface VaultResponse {
  status: number
  body: unknown
  /** Vault's error message, safe to print. */
  reason: string
}

/** A replica that is behind, a rate limit, or a failure of Vault or of a load balancer in front of it. */
export const isTransient = (status: number): boolean => status === 412 || status === 429 || status >= 500

/** A failure of Vault itself, and not of the request or the credentials. */
export class VaultUnavailable extends CertletError {
  constructor(
    { origin }: URL,
    route: Route,
    readonly answer: VaultResponse,
  ) {
    const { status, reason } = answer
    const state = status === 429 ? 'is busy' : status === 500 ? 'failed' : 'is down'
    const hint = status === 429 ? "Try again, or raise Vault's rate limit quota." : 'Run: vault status'
    const isSealed = status === 503 && /sealed/i.test(reason)
    super(
      isSealed ? 'vault-sealed' : 'vault-unreachable',
      isSealed ? `Vault at ${origin} is sealed` : `Vault at ${origin}${describeRoute(route)} ${state}: ${reason}`,
      isSealed ? 'Run: vault operator unseal' : hint,
    )
  }
}

const failure = z.object({ errors: z.array(z.string()).check(z.minLength(1)) })

/** Only Vault's own list of errors is repeated: a proxy's error page may echo the request. */
export function errorText(body: unknown, secrets: (string | undefined)[]): string | undefined {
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
