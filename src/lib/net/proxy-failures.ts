import { CertletError, messageOf } from '../errors.js'
import type { ProxyServer } from './proxy.js'
import { describeRoute, type Route, withBypassHint } from './route.js'

/** `problem` leaves out the proxy's address, so that a caller can also say where the proxy was set. */
export class ProxyError extends CertletError {
  constructor(
    override readonly code: 'proxy-unreachable' | 'proxy-credentials' | 'proxy-refused' | 'proxy-upstream',
    { url }: ProxyServer,
    readonly problem: string,
    hint: string,
    options?: ErrorOptions,
  ) {
    super(code, `the proxy ${url.protocol}//${url.host} ${problem}`, hint, options)
  }
}

/** The error for an HTTP status that the proxy itself sent. */
export function failureOfStatus(proxy: ProxyServer, target: string, status: number): ProxyError {
  if (status === 401 || status === 407) return credentialsRefused(proxy, `HTTP ${status}`)
  return (status >= 500 ? targetUnreachable : targetRefused)(proxy, target, `HTTP ${status}`)
}

/** Rewords a proxy's failure: `cannot` is what failed, such as "cannot reach Vault". */
export function failureOnRoute(cannot: string, route: Route, error: ProxyError): CertletError {
  const loginHint = (route !== 'direct' && route.passwordHint) || error.hint
  const hint = error.code === 'proxy-credentials' ? loginHint : withBypassHint(error.hint, route)
  return new CertletError(error.code, `${cannot}${describeRoute(route)}: the proxy ${error.problem}`, hint, {
    cause: error,
  })
}

export function proxyUnreachable(proxy: ProxyServer, cause: unknown): ProxyError {
  // OpenSSL's messages run over several lines.
  const reason = messageOf(cause).replace(/^[\dA-F]+:error:\w+:SSL routines:\w*:([^:]+).*/s, 'TLS: $1')
  const hint =
    proxy.url.protocol === 'https:'
      ? "Check its address. Most proxies are http://, even for HTTPS; for a true https:// one, add its CA to the system's roots."
      : "Check the proxy's scheme, address and port, and that it is running."
  return new ProxyError('proxy-unreachable', proxy, `cannot be reached: ${reason}`, hint, { cause })
}

export function credentialsRefused(proxy: ProxyServer, answer: string): ProxyError {
  const [problem, hint] = proxy.credentials
    ? ['refused the user name or password', "Correct the proxy's credentials. In a URL, write % as %25."]
    : ['wants a user name and password', 'Give them, as in http://USER:PASSWORD@HOST:PORT.']
  return new ProxyError('proxy-credentials', proxy, `${problem} (${answer})`, hint)
}

export function targetRefused(proxy: ProxyServer, target: string, answer: string): ProxyError {
  const hint = "Ask the proxy's administrator to allow that host and port."
  return new ProxyError('proxy-refused', proxy, `does not allow connections to ${target} (${answer})`, hint)
}

export function targetUnreachable(proxy: ProxyServer, target: string, answer: string): ProxyError {
  const hint = 'Check that the host is up, and that the proxy can resolve and reach it.'
  return new ProxyError('proxy-upstream', proxy, `could not reach ${target} (${answer})`, hint)
}
