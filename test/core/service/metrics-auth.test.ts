import { expect, test } from 'vitest'
import { reviewAuthorizer } from '../../../src/core/service/metrics-auth.js'
import { connect } from '../../lib/kube/support.js'
import { failure, startApiServer } from '../../support/api-server.js'

const SCRAPER = { username: 'prometheus', uid: '7', groups: ['monitors'], extra: { scope: ['a'] } }

async function reviewing() {
  const api = await startApiServer({
    users: { 'good-token': SCRAPER, 'other-token': { username: 'nobody' } },
    permits: ({ user, nonResourceAttributes }) => user === 'prometheus' && nonResourceAttributes.path === '/metrics',
  })
  const [clock, lines] = [{ now: 0 }, []]
  const client = await connect(api.kubeconfig())
  const log = (...line) => lines.push(line)
  return { api, clock, lines, authorize: reviewAuthorizer(client, log, () => clock.now) }
}

test('judges the token and the path, once for many requests, until the verdict is old', async () => {
  const { api, clock, authorize } = await reviewing()
  expect(await authorize(undefined, '/metrics')).toBe('unauthenticated')
  const scrape = () => authorize('good-token', '/metrics')
  expect([...(await Promise.all([scrape(), scrape()])), await scrape()]).toEqual(['allowed', 'allowed', 'allowed'])
  const { username: user, ...rest } = SCRAPER
  expect(api.requests.map(({ body }) => body.spec)).toEqual([
    { token: 'good-token' },
    { user, ...rest, nonResourceAttributes: { path: '/metrics', verb: 'get' } },
  ])
  expect(await authorize('good-token', '/configz')).toBe('forbidden')
  expect(await authorize('other-token', '/metrics')).toBe('forbidden')
  expect(await authorize('made-up', '/metrics')).toBe('unauthenticated')
  api.permits = () => false
  clock.now += 10_000
  expect(await scrape()).toBe('forbidden')
})

test('fails closed, even for a caller that was allowed before, and logs no token', async () => {
  const { api, clock, lines, authorize } = await reviewing()
  await authorize('good-token', '/metrics')
  clock.now += 10_000
  api.intercept = () => failure(500)
  await expect(authorize('good-token', '/metrics')).rejects.toMatchObject({ status: 503 })
  expect(lines).toEqual([['warn', 'review-failed', expect.anything()]])
  expect(JSON.stringify(lines)).not.toContain('good-token')
  api.intercept = () => undefined
  expect(await authorize('good-token', '/metrics')).toBe('allowed')
})

test('made-up tokens neither flood the API server nor lock the scraper out', async () => {
  const { api, clock, authorize } = await reviewing()
  await authorize('good-token', '/metrics')
  clock.now += 10_000
  api.requests.length = 0
  const answers = []
  for (let index = 0; index < 300; index++)
    answers.push(await authorize(`made-up-${index}`, '/metrics').catch(({ status }) => status))
  expect([api.requests.length, new Set(answers)]).toEqual([20, new Set(['unauthenticated', 429])])
  expect(await authorize('good-token', '/metrics')).toBe('allowed')
})
