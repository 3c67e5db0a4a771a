import { expect, test } from 'vitest'
import { mustRenew, nextReadOf, nextRun } from '../../../src/features/renewer/schedule.js'
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/lib/duration.js'

const NOW = Date.UTC(2030, 0, 1)
const ok = (dueIn, fields = {}) => ({
  kind: 'leaf',
  status: 'ok',
  okUntil: new Date(NOW + dueIn),
  end: new Date(NOW + 2 * dueIn),
  ...fields,
})
const bad = (status, endsIn = 100 * DAY, kind = 'leaf') => ({ kind, status, end: new Date(NOW + endsIn) })
const node = (fields) => ({
  name: 'cp',
  controlPlane: true,
  samples: [ok(200 * DAY)],
  readAt: NOW,
  badReads: 0,
  attempts: 0,
  attemptedAt: 0,
  isUnfinished: false,
  changedAt: 0,
  ...fields,
})
const worker = (name, fields) => node({ name, controlPlane: false, ...fields })

test.each([
  ['a control plane with nothing due', {}, DAY],
  ['a worker with nothing due', { controlPlane: false }, 7 * DAY],
  ['the first due date', { samples: [ok(DAY / 2), ok(4 * MINUTE)] }, 4 * MINUTE + SECOND],
  [
    "a worker's serving certificate",
    { controlPlane: false, samples: [ok(HOUR, { kind: 'kubelet-serving' })] },
    HOUR + SECOND,
  ],
  ['a change since the read', { changedAt: NOW + MINUTE }, MINUTE + 20 * SECOND],
  ['a change that the read has seen', { changedAt: NOW - 1 }, DAY],
  ['a first failure', { badReads: 1 }, 15 * SECOND],
  ['a fourth', { badReads: 4 }, 2 * MINUTE],
  ['very many', { badReads: 5000 }, HOUR],
  ['many, shortly before an end', { badReads: 20, samples: [bad('expiring', 8 * MINUTE)] }, 2 * MINUTE],
  ['many, after the end', { badReads: 20, samples: [bad('expired', -1)] }, HOUR],
  [
    'an unreadable node, past a due date',
    { badReads: 20, samples: [ok(-HOUR, { end: new Date(NOW + HOUR) })] },
    HOUR / 4,
  ],
  ['a certificate with no date', { badReads: 2, samples: [{ kind: 'leaf', status: 'unreadable' }] }, 30 * SECOND],
  [
    'a failed renewal, beside an old trouble',
    { badReads: 20, isUnfinished: true, attempts: 2, attemptedAt: NOW },
    30 * SECOND,
  ],
])('the next read, after %s', (_, fields, wait) => {
  expect(nextReadOf(node(fields)) - NOW).toBe(wait)
})

const unread = (count) => Array.from({ length: count }, (_, index) => worker(`w${index}`, { readAt: undefined }))

test.each([
  ['no nodes', [], 0, Number.POSITIVE_INFINITY, 0],
  ['nothing due', [node(), worker('w')], 0, DAY, 1],
  ['control planes before workers', [...unread(3), node({ readAt: undefined })], 0, 0, 1],
  ['5,000 workers, in batches', [...unread(5000), node()], 0, 0, 100],
  ['the pause between batches', [...unread(5), node()], NOW + MINUTE, MINUTE, 5],
  ['a control plane within that pause', [...unread(5), node({ badReads: 1 })], NOW + MINUTE, 15 * SECOND, 1],
])('the next run, with %s', (_, nodes, workersNotBefore, wait, count) => {
  const { at, names } = nextRun(nodes, NOW, workersNotBefore)
  expect([at - NOW, names.length]).toEqual([wait, count])
})

test('the worker that has waited longest goes first', () => {
  const late = Array.from({ length: 100 }, (_, index) => worker(`w${index}`, { readAt: NOW - 8 * DAY }))
  expect(nextRun([...late, worker('longest', { readAt: NOW - 9 * DAY })], NOW, 0).names[0]).toBe('longest')
})

test.each([
  ['all is ok', {}, false],
  ['a leaf is due', { samples: [bad('expiring')] }, true],
  ['a leaf has expired', { samples: [bad('expired', -1)] }, true],
  ['an attempt has just failed', { samples: [bad('expiring')], attempts: 1, attemptedAt: NOW - SECOND }, false],
  ['the wait after it is over', { samples: [bad('expiring')], attempts: 1, attemptedAt: NOW - MINUTE }, true],
  ['an earlier leader was killed', { isUnfinished: true }, true],
  ['a login is stale for the first time', { samples: [bad('stale')], badReads: 1 }, false],
  ['it stays stale', { samples: [bad('stale')], badReads: 3 }, true],
  ['it stays stale during an upgrade', { samples: [bad('stale')], badReads: 3, changedAt: NOW - MINUTE }, false],
  ['what is stale is about to end', { samples: [bad('stale', MINUTE)], badReads: 1, changedAt: NOW }, true],
  ['a process is down', { samples: [bad('not-serving')], badReads: 9 }, false],
  ['a CA is due', { samples: [bad('expiring', DAY, 'ca')] }, false],
  ["a kubelet's serving certificate is due", { samples: [bad('expiring', DAY, 'kubelet-serving')] }, false],
  ["the only API server's loopback is due", { samples: [bad('expiring', DAY, 'loopback')] }, false],
  ['that of one among three is', { samples: [bad('expiring', DAY, 'loopback')], controlPlanes: 3 }, true],
])('whether to renew if %s', (_, { controlPlanes = 1, ...fields }, wanted) => {
  expect(mustRenew(node(fields), { now: NOW, controlPlanes })).toBe(wanted)
})
