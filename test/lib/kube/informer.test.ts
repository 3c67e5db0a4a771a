import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Informer, TIMING } from '../../../src/lib/kube/informer.js'
import { failure, startApiServer, TOKEN } from '../../support/api-server.js'
import { connect, soon } from './support.js'

const SECRETS = '/api/v1/namespaces/ns/secrets'
const secret = (name, value) => ({ metadata: { namespace: 'ns', name, resourceVersion: value }, value })
const isWatch = ({ query }) => query.has('watch')

async function startWatching({ query = '', timing = {}, count = 1, handlers = {}, intercept = () => undefined } = {}) {
  const api = await startApiServer({ intercept })
  const put = (name, value) => Object.assign(api.objects, { [`${SECRETS}/${name}`]: secret(name, value) })
  for (let index = 0; index < count; index++) put(`s${index}`, 'first')
  const tokenFile = join(api.dir, 'token')
  writeFileSync(tokenFile, TOKEN)
  const [changes, errors] = [[], []]
  const informer = new Informer(
    await connect(api.kubeconfig({ user: { tokenFile } })),
    SECRETS + query,
    {
      keep: (item) => item.value,
      onChange: (...change) => changes.push(change),
      onError: (error) => errors.push(error.message),
      ...handlers,
    },
    { ...TIMING, firstPauseMs: 2, longestPauseMs: 20, ...timing },
  )
  onTestFinished(() => informer.close())
  const watching = () => soon(() => expect(api.watches.size).toBe(1))
  const shows = (name, value) => soon(() => expect(informer.items.get(`ns/${name}`)).toBe(value))
  const lists = () => api.requests.filter((request) => !isWatch(request)).length
  return { api, put, tokenFile, informer, changes, errors, watching, shows, lists }
}

test('lists in pages, then follows what is added, changed, no longer kept and deleted', async () => {
  const { api, put, informer, changes, watching, lists } = await startWatching({ count: 260 })
  expect(informer.staleReason()).toMatch(/first list/)
  await informer.synced
  expect([informer.items.size, changes.splice(0).length, lists(), informer.staleReason()]).toEqual([
    260,
    260,
    2,
    undefined,
  ])
  await watching()
  put('s0', 'second')
  put('s1', undefined)
  put('new', 'first')
  put('unwanted', undefined)
  delete api.objects[`${SECRETS}/s2`]
  await soon(() => expect(informer.items.has('ns/s2')).toBe(false))
  expect(changes).toEqual([
    ['ns/s0', 'second', 'first'],
    ['ns/s1', undefined, 'first'],
    ['ns/new', 'first', undefined],
    ['ns/s2', undefined, 'first'],
  ])
  informer.close()
  await soon(() => expect(api.watches.size).toBe(0))
})

test('every request carries the selector, as RBAC by resourceNames needs', async () => {
  const { api, informer, watching } = await startWatching({ query: '?fieldSelector=metadata.name%3Ds1', count: 3 })
  await watching()
  expect([...informer.items.keys()]).toEqual(['ns/s1'])
  expect(api.requests.map(({ query }) => query.get('fieldSelector'))).toEqual(['metadata.name=s1', 'metadata.name=s1'])
})

test.each(['event', 'status'])('after a 410 as %s, a new list reports just what was missed', async (as) => {
  const { api, put, changes, errors, watching, shows } = await startWatching({ count: 3 })
  await watching()
  changes.length = 0
  put('s0', 'second')
  delete api.objects[`${SECRETS}/s1`]
  api.compact(as)
  await shows('s0', 'second')
  expect(changes).toEqual([
    ['ns/s1', undefined, 'first'],
    ['ns/s0', 'second', 'first'],
  ])
  expect(errors).toEqual([])
})

test('goes on from a bookmark after a cut in mid-event, with the token that is on disk by then', async () => {
  const { api, put, tokenFile, watching, shows, lists } = await startWatching()
  await watching()
  api.token = 'rotated'
  writeFileSync(tokenFile, api.token)
  const [{ response }] = api.watches
  const bookmark = JSON.stringify({ type: 'BOOKMARK', object: { metadata: { resourceVersion: '02' } } })
  response.end(`${bookmark}\n{"type":"ADD`)
  api.watches.clear()
  put('s0', 'second')
  await shows('s0', 'second')
  expect([api.requests.at(-1).query.get('resourceVersion'), lists()]).toEqual(['02', 1])
})

test('says when it is stale, keeps its items, and catches up', async () => {
  const { api, put, informer, watching, shows } = await startWatching({ timing: { staleMs: 50 } })
  await watching()
  api.intercept = () => failure(503, 'starting')
  api.dropWatches()
  await soon(() => expect(informer.staleReason()).toMatch(/no contact .* starting/))
  expect(informer.items.size).toBe(1)
  put('s0', 'second')
  api.intercept = () => undefined
  await shows('s0', 'second')
})

test('gives up a connection that has gone silent', async () => {
  const { api, put, errors, watching, shows } = await startWatching({ timing: { watchMs: 1, graceMs: -700 } })
  await watching()
  for (const watch of api.watches) watch.send = () => undefined
  put('s0', 'second')
  await shows('s0', 'second')
  expect(errors[0]).toMatch(/gone silent/)
})

test.each([
  ['an event that is too large', 'x'.repeat(17 * 2 ** 20), /longer than/],
  ['a version that is too new', JSON.stringify({ type: 'ERROR', object: failure(504, 'Too large').body }), /Too large/],
])('lists again to get past %s', async (_, line, said) => {
  const { api, errors, watching, lists } = await startWatching()
  await watching()
  for (const { response } of api.watches) response.write(`${line}\n`)
  await soon(() => expect(lists()).toBe(2))
  expect(errors).toEqual([expect.stringMatching(said)])
})

test('watches that end at once are spaced out, and lists keep the items current meanwhile', async () => {
  const times = []
  const intercept = (request) => (isWatch(request) && times.push(performance.now()) ? { body: '' } : undefined)
  const timing = { firstPauseMs: 8, longestPauseMs: 60_000, briefMs: 60_000 }
  const { put, informer, shows } = await startWatching({ intercept, timing })
  await informer.synced
  put('s0', 'second')
  await shows('s0', 'second')
  // A lower bound, which no load can break.
  expect(times[4] - times[0]).toBeGreaterThan(100)
})

test('waits out a 429', async () => {
  let refusals = 12
  const intercept = () => (refusals-- > 0 ? failure(429, 'busy', { 'retry-after': '0' }) : undefined)
  const { errors, watching } = await startWatching({ intercept })
  await watching()
  expect(errors).toEqual([expect.stringMatching(/busy/)])
})

test('a handler that throws costs only its own object', async () => {
  const keep = (item) => (item.metadata.name === 's0' ? JSON.parse('{') : item.value)
  const { informer, errors } = await startWatching({ count: 3, handlers: { keep, onChange: () => JSON.parse('{') } })
  await informer.synced
  expect([[...informer.items.keys()], errors.length]).toEqual([['ns/s1', 'ns/s2'], 3])
})
