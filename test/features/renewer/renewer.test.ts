import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { Joins } from '../../../src/features/renewer/joins.js'
import { annotationsOf, unfinishedIn } from '../../../src/features/renewer/lease.js'
import { Renewer } from '../../../src/features/renewer/renewer.js'
import { DAY, HOUR, MINUTE } from '../../../src/lib/duration.js'
import { CertletError } from '../../../src/lib/errors.js'

beforeEach(() => void vi.useFakeTimers({ toFake: ['Date'] }))
afterEach(() => void vi.useRealTimers())

const ignore = () => {}
const { signal } = new AbortController()
const refusal = new CertletError('refused', 'it is refused', 'Mend it.')
const facts = (name) => ({ uid: name, controlPlane: name.startsWith('cp'), isSilent: false })

/** Nodes with one certificate each. Like cluster renew, a renewal changes no node if one of them is refused. */
function simulated(names, lifetime, kind = 'leaf') {
  const ends = new Map(names.map((name) => [name, Date.now() + lifetime]))
  const cluster = { ends, reads: [], renewed: [], refused: new Set(), changed: [], joining: [], completed: [] }
  const rowOf = (node) => {
    const [notAfter, okUntil] = [0, lifetime / 3].map((before) => new Date(ends.get(node) - before))
    const verdict = okUntil < Date.now() ? { status: 'expiring' } : { status: 'ok', okUntil }
    return { node, name: 'apiserver', kind, path: '/a.crt', certificate: { notAfter, isCa: kind === 'ca' }, ...verdict }
  }
  const nodes = {
    async read(chosen) {
      cluster.reads.push(...chosen)
      return { rows: chosen.map(rowOf), unseen: [], caRotation: cluster.caRotation }
    },
    async renew(chosen) {
      await cluster.duringRenewal?.()
      const isRefused = chosen.some((name) => cluster.refused.has(name))
      return chosen.map((name) => {
        if (cluster.refused.has(name)) return { name, outcome: 'failed', error: refusal }
        if (isRefused) return { name, outcome: 'not-started' }
        cluster.renewed.push(name)
        ends.set(name, Date.now() + lifetime)
        return { name, outcome: 'renewed' }
      })
    },
  }
  const operations = {
    onNodes: async (_, work) => (cluster.podError ? Promise.reject(cluster.podError) : work(nodes)),
    changedAmong: async () => cluster.changed.splice(0),
    findNewControlPlanes: async () => cluster.joining,
    async completeControlPlanes(joined) {
      cluster.completed.push(...joined.map(({ name }) => name))
      cluster.onCompleted?.()
      return joined.map(({ name }) => ({
        name,
        outcome: 'changed',
        error: cluster.refused.has(name) ? refusal : undefined,
      }))
    },
  }
  const start = () => {
    const renewer = new Renewer(operations, ignore, ignore, new Joins(operations, ignore, 1))
    for (const name of names) renewer.nodes.update(name, facts(name))
    return renewer
  }
  return { cluster, operations, start, renewer: start() }
}

async function runFor(renewer, time) {
  for (const end = Date.now() + time; Date.now() < end; ) {
    const wait = await renewer.step(signal)
    vi.setSystemTime(Date.now() + Math.max(wait, 1))
  }
}

test('certificates of nine minutes are renewed every six, and nothing is read in between', async () => {
  const { cluster, renewer } = simulated(['cp1'], 9 * MINUTE)
  await runFor(renewer, 19 * MINUTE)
  expect([cluster.renewed.length, cluster.reads.length]).toEqual([3, 7])
  expect(annotationsOf(renewer)).toEqual({ 'certlet.io/version': '1', 'certlet.io/last-run': expect.any(String) })
})

test('a shorter certificate from outside is noticed', async () => {
  const { cluster, renewer } = simulated(['cp1'], 365 * DAY)
  await runFor(renewer, MINUTE)
  cluster.ends.set('cp1', Date.now() + HOUR)
  cluster.changed.push('cp1')
  await runFor(renewer, MINUTE)
  expect(cluster.renewed).toEqual(['cp1'])
})

test('it renews nothing during a CA rotation, says so, and goes on after it', async () => {
  const { cluster, renewer } = simulated(['cp1'], 365 * DAY)
  cluster.ends.set('cp1', Date.now() + 30 * DAY)
  cluster.caRotation = { stage: 'overlap' }
  await runFor(renewer, 3 * HOUR)
  expect([cluster.renewed, renewer.failures()]).toEqual([[], []])
  expect(annotationsOf(renewer)).toMatchObject({ 'certlet.io/paused': 'overlap' })
  cluster.caRotation = undefined
  await runFor(renewer, 16 * MINUTE)
  expect(cluster.renewed).toEqual(['cp1'])
  expect(annotationsOf(renewer)).not.toHaveProperty(['certlet.io/paused'])
})

test('a refused control plane holds up no other, is reported, and recovers', async () => {
  const { cluster, renewer } = simulated(['cp1', 'cp2'], 365 * DAY)
  for (const name of ['cp1', 'cp2']) cluster.ends.set(name, Date.now() + DAY)
  cluster.refused.add('cp1')
  await runFor(renewer, 10 * MINUTE)
  expect(cluster.renewed).toEqual(['cp2'])
  expect(annotationsOf(renewer)).toMatchObject({
    'certlet.io/failures': '6',
    'certlet.io/error': 'cp1: it is refused. Mend it.',
  })
  cluster.refused.clear()
  await runFor(renewer, HOUR)
  expect([cluster.renewed, renewer.failures()]).toEqual([['cp2', 'cp1'], []])
})

test('the next leader finishes a renewal, though its certificates look new', async () => {
  const { cluster, renewer, start } = simulated(['cp1', 'cp2'], 365 * DAY)
  cluster.ends.set('cp1', Date.now() + DAY)
  const published = []
  cluster.duringRenewal = () => published.push(annotationsOf(renewer))
  await runFor(renewer, MINUTE)
  const next = start()
  next.nodes.markUnfinished(unfinishedIn(published[0]))
  await runFor(next, 5 * MINUTE)
  expect([cluster.renewed, unfinishedIn(annotationsOf(next))]).toEqual([['cp1', 'cp1'], []])
})

test('a serving certificate that the signer leaves is reported, and not renewed here', async () => {
  const { cluster, renewer } = simulated(['w1'], HOUR, 'kubelet-serving')
  await runFor(renewer, 50 * MINUTE)
  expect(cluster.renewed).toEqual([])
  expect(annotationsOf(renewer)['certlet.io/overdue']).toMatch(/on w1 is expiring/)
})

test('a CA that is due is reported at once, and causes no further reads', async () => {
  const { cluster, renewer } = simulated(['cp1'], 365 * DAY, 'ca')
  cluster.ends.set('cp1', Date.now() + 30 * DAY)
  await runFor(renewer, HOUR)
  expect([cluster.reads, annotationsOf(renewer)['certlet.io/overdue']]).toEqual([
    ['cp1'],
    expect.stringContaining('expiring'),
  ])
})

test('a node that cannot be read keeps its dates, and is judged by them', async () => {
  const { cluster, renewer } = simulated(['cp1', 'w1'], HOUR)
  await runFor(renewer, MINUTE)
  const { lastSuccess } = renewer
  cluster.podError = refusal
  renewer.nodes.update('w1', { ...facts('w1'), isSilent: true })
  const statuses = () => renewer.nodes.samples(Date.now()).samples.map(({ status }) => status)
  await runFor(renewer, 45 * MINUTE)
  expect(statuses()).toEqual(['expiring', 'expiring'])
  await runFor(renewer, 15 * MINUTE)
  expect(statuses()).toEqual(['expired', 'expired'])
  expect(renewer.nodes.samples(Date.now()).unseen.map(({ reason }) => reason)).toEqual(['unreachable', 'unreachable'])
  expect([renewer.failures().map(({ name }) => name), renewer.lastSuccess]).toEqual([['cp1'], lastSuccess])
  renewer.nodes.update('w1', undefined)
  expect(statuses()).toEqual(['expired'])
})

test('a new control plane is completed while a renewal is under way', async () => {
  const { cluster, renewer } = simulated(['cp1'], 365 * DAY)
  const stop = new AbortController()
  cluster.ends.set('cp1', Date.now() + DAY)
  cluster.duringRenewal = () =>
    new Promise((resolve) => {
      cluster.joining = [{ id: 'a', node: { name: 'cp2' } }]
      cluster.onCompleted = () => resolve(stop.abort())
    })
  await renewer.lead(stop.signal)
  expect([cluster.completed, cluster.renewed]).toEqual([['cp2'], ['cp1']])
})

test('a new control plane is tried until it is complete, with pauses, and again after an upgrade', async () => {
  const { cluster, operations } = simulated([], DAY)
  const joins = new Joins(operations, ignore)
  const triesAfterPolls = async (polls) => {
    for (let poll = 0; poll < polls; poll++) await joins.completePending(signal)
    return [cluster.completed.length, joins.failures().length]
  }
  cluster.joining = [{ id: 'a', node: { name: 'cp2' } }]
  cluster.refused.add('cp2')
  expect(await triesAfterPolls(9)).toEqual([4, 1])
  cluster.refused.clear()
  vi.setSystemTime(Date.now() + MINUTE)
  expect(await triesAfterPolls(9)).toEqual([5, 0])
  cluster.joining = [{ id: 'b', node: { name: 'cp2' } }]
  expect(await triesAfterPolls(9)).toEqual([6, 0])
})

test('the pauses hold although each failed attempt restarts the API server', async () => {
  const { cluster, operations } = simulated([], DAY)
  const joins = new Joins(operations, ignore)
  cluster.refused.add('cp2')
  for (let poll = 0; poll < 19; poll++) {
    cluster.joining = poll % 2 === 0 ? [{ id: `start-${poll}`, node: { name: 'cp2' } }] : []
    await joins.completePending(signal)
  }
  expect([cluster.completed.length, joins.failures()[0].count]).toEqual([4, 4])
  cluster.joining = []
  await joins.completePending(signal)
  expect(joins.failures()).toEqual([])
})
