// Lets Kubernetes decide who may read /metrics and /configz, as it does for its own components.
import { createHash } from 'node:crypto'
import { SECOND } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { at, textAt } from '../../lib/kube/json.js'
import { Refusal } from './http.js'
import { RateLimit } from './limits.js'
import { errorFields, type Log } from './log.js'
import type { Access, Authorize } from './router.js'

const CACHE_MS = 10 * SECOND
const MAX_CACHED = 256
const REVIEWS_PER_SECOND = 2
const REVIEW_BURST = 20
const CALL = { timeoutMs: 5 * SECOND }

interface Review {
  access: Promise<Access>
  until: number
}

/** Throws a Refusal if it cannot tell: 503 if the review failed, and 429 if there are too many reviews. */
export function reviewAuthorizer(client: KubeClient, log: Log, now = () => performance.now()): Authorize {
  // Callers that were allowed last time have their own cache and rate limit, so that unknown callers cannot block them.
  const [allowed, others] = [new Map<string, Review>(), new Map<string, Review>()]
  const budget = new RateLimit(REVIEWS_PER_SECOND, REVIEW_BURST)
  return async (bearer, path) => {
    if (!bearer) return 'unauthenticated'
    const key = createHash('sha256').update(`${path} ${bearer}`).digest('base64')
    const cached = allowed.get(key) ?? others.get(key)
    if (cached && now() < cached.until) return cached.access
    const wait = budget.take(allowed.has(key) ? 'allowed' : 'others', now())
    if (wait > 0) throw new Refusal(429, 'rate-limited', 'too many tokens await review', 'Wait and try again.', wait)

    const review = { access: reviewToken(client, bearer, path).catch(failed), until: now() + CACHE_MS }
    remember(allowed.has(key) ? allowed : others, key, review)
    const access = await review.access.catch((error: unknown) => {
      review.until = 0
      throw error
    })
    for (const cache of [allowed, others]) cache.delete(key)
    remember(access === 'allowed' ? allowed : others, key, review)
    return access
  }

  function failed(error: unknown): never {
    log('warn', 'review-failed', errorFields(error))
    const hint = "Try again. The service's log has the cause."
    throw new Refusal(503, 'review-failed', 'Kubernetes could not be asked about this token', hint, 5 * SECOND)
  }
}

function remember(cache: Map<string, Review>, key: string, review: Review): void {
  cache.set(key, review)
  const [oldest] = cache.keys()
  if (cache.size > MAX_CACHED && oldest) cache.delete(oldest)
}

async function reviewToken(client: KubeClient, token: string, path: string): Promise<Access> {
  const review = async (group: string, kind: string, spec: object): Promise<unknown> => {
    const json = { apiVersion: `${group}/v1`, kind, spec }
    return at(await client.create(`/apis/${group}/v1/${kind.toLowerCase()}s`, json, CALL), 'status')
  }
  const identity = await review('authentication.k8s.io', 'TokenReview', { token })
  const user = textAt(identity, 'user', 'username')
  if (at(identity, 'authenticated') !== true || user === undefined) return 'unauthenticated'
  const [uid, groups, extra] = ['uid', 'groups', 'extra'].map((field) => at(identity, 'user', field))
  const spec = { user, uid, groups, extra, nonResourceAttributes: { path, verb: 'get' } }
  const decision = await review('authorization.k8s.io', 'SubjectAccessReview', spec)
  return at(decision, 'allowed') === true ? 'allowed' : 'forbidden'
}
