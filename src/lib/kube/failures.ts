import { CertletError, codeOf, messageOf } from '../errors.js'
import { failureOnRoute, ProxyError } from '../net/proxy-failures.js'
import { describeRoute, type Route, withBypassHint, withInterceptionHint } from '../net/route.js'
import { printable, shorten } from '../text.js'
import { textAt } from './json.js'

/** An answer of the API server that is not a success. */
export class ApiError extends CertletError {
  /** How long the server asked to be left alone. */
  retryAfterMs = 0

  constructor(
    readonly status: number,
    code: string,
    message: string,
    hint: string,
  ) {
    super(code, message, hint)
  }
}

export interface Attempt {
  verb: string
  path: string
  server: URL
  route?: Route
}

/** "nodes" for /api/v1/nodes, and "services/kubernetes" for /api/v1/namespaces/default/services/kubernetes. */
function resourceOf(path: string): string {
  return path.replace(/^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/)?|\?.*/g, '')
}

function cannot({ verb, path, server, route = 'direct' }: Attempt): string {
  return `cannot ${verb} ${resourceOf(path)} at ${server.origin}${describeRoute(route)}`
}

const CHECK_SERVER = "Check the kubeconfig's server, and that the API server is running."

export function noAnswer(attempt: Attempt, error: unknown): CertletError {
  const { route = 'direct', ...call } = attempt
  if (error instanceof ProxyError) return failureOnRoute(cannot(call), route, error)
  const message = `${cannot(attempt)}: ${printable(shorten(messageOf(error).trim()))}`
  if (/CERT|SIGNATURE|ISSUER/.test(codeOf(error) ?? '')) {
    const hint = "Check the kubeconfig's certificates and tls-server-name against the cluster's."
    const trustIt = "add its CA to certificate-authority (to the system's roots if there is none) and use a token"
    return new CertletError('api-untrusted', message, withInterceptionHint(hint, route, trustIt), { cause: error })
  }
  return new CertletError('api-unreachable', message, withBypassHint(CHECK_SERVER, route), { cause: error })
}

export function notKubernetes(attempt: Attempt): CertletError {
  return new CertletError('api-failed', `${cannot(attempt)}: the answer is not one of Kubernetes`, CHECK_SERVER)
}

export function refusal(attempt: Attempt, status: number, body: unknown): ApiError {
  // Only the API server's own Status is repeated: a proxy's error page may echo the request, token and all.
  const said = textAt(body, 'kind') === 'Status' ? textAt(body, 'message') : undefined
  const message = `${cannot(attempt)}: ${said ? printable(shorten(said, 300)) : `HTTP status ${status}`}`
  const error = (code: string, hint: string): ApiError => new ApiError(status, code, message, hint)
  if (status === 401) return error('api-unauthorized', "Renew the kubeconfig's credentials, or log in again.")
  if (status === 403) {
    const right = `${attempt.verb} ${resourceOf(attempt.path)}`
    return error('api-forbidden', `Let this user ${right}; docs/kubernetes.md has the ClusterRole.`)
  }
  if (status === 400 || status === 422) return error('api-rejected', 'Mend what the API server names, and run again.')
  const busy = status === 409 || status === 410 || status === 429 || status === 503
  return error('api-failed', busy ? 'The API server is busy: try again in a moment.' : CHECK_SERVER)
}

/** For a `catch`: what is absent or forbidden is undefined. Any other failure says nothing of what is there. */
export function ignoreForbiddenOrMissing(error: unknown): undefined {
  if (error instanceof ApiError && (error.status === 403 || error.status === 404)) return undefined
  throw error
}
