import { CertletError, codeOf, messageOf } from '../errors.js'
import { failureOnRoute, ProxyError } from '../net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../net/route.js'
import { printable, shorten } from '../text.js'
import { textAt } from './json.js'

/** An error status from the API server. */
export class ApiError extends CertletError {
  /** From the Retry-After header. */
  retryAfterMs: number | undefined

  constructor(
    readonly status: number,
    code: string,
    message: string,
    hint: string,
  ) {
    super(code, message, hint)
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ApiError && statuses.includes(error.status)

export interface ApiCall {
  verb: string
  path: string
  server: URL
  route: Route
}

/** "nodes" for /api/v1/nodes, and "services/kubernetes" for /api/v1/namespaces/default/services/kubernetes. */
function resourceOf(path: string): string {
  return path.replace(/^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/)?|\?.*/g, '')
}

function cannot({ verb, path, server, route }: ApiCall): string {
  return `cannot ${verb} ${resourceOf(path)} at ${server.origin}${describeRoute(route)}`
}

const CHECK_SERVER = "Check the kubeconfig's server, and that the API server is running."

export function requestFailed(call: ApiCall, error: unknown): CertletError {
  const { route } = call
  if (error instanceof ProxyError) return failureOnRoute(cannot({ ...call, route: 'direct' }), route, error)
  const message = `${cannot(call)}: ${printable(shorten(messageOf(error).trim()))}`
  if (/CERT|SIGNATURE|ISSUER/.test(codeOf(error) ?? '')) {
    const hint = "Check the kubeconfig's certificates and tls-server-name against the cluster's."
    const trustHint = "add its CA to certificate-authority (to the system's roots if there is none) and use a token"
    return new CertletError('api-untrusted', message, withInterceptionHint(hint, route, trustHint), { cause: error })
  }
  return new CertletError('api-unreachable', message, withBypassHint(CHECK_SERVER, route), { cause: error })
}

export function notKubernetes(call: ApiCall): CertletError {
  return new CertletError('api-failed', `${cannot(call)}: the answer is not from a Kubernetes API server`, CHECK_SERVER)
}

export function statusError(call: ApiCall, status: number, body: unknown): ApiError {
  // Only the API server's own Status is repeated: a proxy's error page may echo the request, with its token.
  const reason = textAt(body, 'kind') === 'Status' ? textAt(body, 'message') : undefined
  const message = `${cannot(call)}: ${reason ? printable(shorten(reason, 300)) : `HTTP status ${status}`}`
  const error = (code: string, hint: string): ApiError => new ApiError(status, code, message, hint)
  if (status === 401) return error('api-unauthorized', "Renew the kubeconfig's credentials, or log in again.")
  if (status === 403) {
    const permission = `${call.verb} ${resourceOf(call.path)}`
    return error('api-forbidden', `Let this user ${permission}; templates/rbac has the roles.`)
  }
  if (status === 400 || status === 422)
    return error('api-rejected', 'Correct what the API server names, and run again.')
  const busy = status === 409 || status === 410 || status === 429 || status === 503
  return error('api-failed', busy ? 'The API server is busy: try again in a moment.' : CHECK_SERVER)
}

/** For a `catch`. Other failures are rethrown, because they do not show that the object is absent. */
export function ignoreForbiddenOrMissing(error: unknown): undefined {
  if (hasStatus(error, 403, 404)) return undefined
  throw error
}
