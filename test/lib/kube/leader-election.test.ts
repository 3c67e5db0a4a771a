// The clock is the test's own, and the API server a record in memory, so that no load can change who leads.
import { once } from 'node:events'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { KubeClient } from '../../../src/lib/kube/client.js'
import { ApiError } from '../../../src/lib/kube/failures.js'
import { LeaderElection } from '../../../src/lib/kube/leader-election.js'
import { replaceSleep } from './support.js'

const fakeSleep = (milliseconds, _value, { signal } = {}) =>
  new Promise((resolve) => {
    setTimeout(resolve, signal?.aborted ? 0 : milliseconds)
    if (signal) signal.onabort = resolve
  })

let store: { lease?: object; version: number; log: string[] }
beforeEach(() => {
  vi.useFakeTimers()
  replaceSleep(fakeSleep)
  store = { version: 0, log: [] }
})
afterEach(() => vi.useRealTimers())

const pass = (seconds) => vi.advanceTimersByTimeAsync(seconds * 1000)
const wait = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000))

function candidate(identity, { windDown = 0, annotations = {}, fails = false } = {}) {
  const own = { link: async () => undefined, errors: [] }
  const write = async (_path, lease) => {
    await own.link()
    if (lease.metadata.resourceVersion !== store.lease?.metadata.resourceVersion) throw new ApiError(409, '', '', '')
    store.lease = { ...lease, metadata: { ...lease.metadata, resourceVersion: String(++store.version) } }
  }
  const find = () => own.link().then(() => structuredClone(store.lease))
  const client = Object.assign(new KubeClient({}, 0), { find, create: write, update: write })
  const onError = (error) => own.errors.push(error.message)
  const options = { namespace: 'ns', name: 'signer', identity, annotations: () => annotations, onError }
  const leadership = new LeaderElection(client, options, async (signal) => {
    store.log.push(`${identity} begins`)
    if (fails) throw new Error('broken')
    await once(signal, 'abort')
    await wait(windDown)
    store.log.push(`${identity} ends`)
  })
  return Object.assign(own, { isLeader: () => leadership.isLeader(), stop: () => leadership.stop() })
}

test('of two that start together one leads, and on stop hands over once its work has ended', async () => {
  const a = candidate('a', { windDown: 30, annotations: { 'certlet.io/ca': 'AB' } })
  const b = candidate('b', { annotations: { 'certlet.io/approve-only': 'true' } })
  await pass(60)
  expect([a.isLeader(), b.isLeader(), b.errors]).toEqual([true, false, []])
  store.lease.metadata.annotations.other = 'kept'
  const stopped = a.stop()
  await pass(32)
  await stopped
  expect(store.log).toEqual(['a begins', 'a ends', 'b begins'])
  expect(store.lease.spec).toMatchObject({ holderIdentity: 'b', leaseDurationSeconds: 15, leaseTransitions: 1 })
  expect(store.lease.metadata.annotations).toEqual({ other: 'kept', 'certlet.io/approve-only': 'true' })
})

test.each([
  ['fail', () => Promise.reject(new Error('refused'))],
  ['hang', () => wait(25)],
])('a leader whose requests %s stops before another begins, and stands again', async (_, link) => {
  const [a, b] = [candidate('a'), candidate('b')]
  await pass(5)
  a.link = link
  await pass(10)
  expect([a.isLeader(), store.log]).toEqual([false, ['a begins', 'a ends']])
  await pass(8)
  expect(b.isLeader()).toBe(true)
  a.link = async () => undefined
  await pass(60)
  expect([a.isLeader(), b.isLeader()]).toEqual([false, true])
  b.stop()
  await pass(2)
  expect(store.log).toEqual(['a begins', 'a ends', 'b begins', 'b ends', 'a begins'])
})

test('a short outage does not end a term', async () => {
  const a = candidate('a')
  await pass(1)
  a.link = () => Promise.reject(new Error('refused'))
  await pass(6)
  a.link = async () => undefined
  await pass(30)
  expect([store.log, a.errors[0]]).toEqual([['a begins'], 'refused'])
})

test.each(['1999', '2999'])("another's Lease, renewed in %s, lasts its own duration from first sight", async (year) => {
  const spec = { holderIdentity: 'other', leaseDurationSeconds: 40, renewTime: `${year}-01-01T00:00:00.000000Z` }
  store.lease = { metadata: { resourceVersion: '0' }, spec }
  const a = candidate('a')
  await pass(20)
  store.lease = undefined
  await pass(19)
  expect(a.isLeader()).toBe(false)
  await pass(3)
  expect(a.isLeader()).toBe(true)
})

test("a leader that finds another's name in the Lease stops, and leaves it there", async () => {
  const a = candidate('a')
  await pass(1)
  store.lease.spec.holderIdentity = 'other'
  await pass(3)
  expect(store.log).toEqual(['a begins', 'a ends'])
  await a.stop()
  expect(store.lease.spec.holderIdentity).toBe('other')
})

test('work that throws is reported, and the other replica gets its turn', async () => {
  const [a, b] = [candidate('a', { fails: true }), candidate('b')]
  await pass(10)
  expect([a.errors, b.isLeader(), store.log]).toEqual([['broken'], true, ['a begins', 'b begins']])
})
