import { expect, test } from 'vitest'
import { judgeKubelet, nextSetback, renewalPause } from '../../../../src/features/enrollment/agent/kubelet-health.js'
import { DAY, HOUR } from '../../../../src/lib/duration.js'

const now = new Date('2030-01-01')
const later = (ms) => new Date(now.getTime() + ms)
const leaf = (serial, daysLeft) => ({
  serial,
  der: Buffer.from(serial),
  notBefore: later((daysLeft - 360) * DAY),
  notAfter: later(daysLeft * DAY),
})
const [installed, earlier, aging] = [leaf('A', 360), leaf('B', 200), leaf('C', 20)]

test.each([
  ['serves its files', { served: installed }, []],
  ['is stopped', { listener: '' }, ['note']],
  ['was left down by a restart', { listener: '', leftDown: true }, ['complaint']],
  ['is silent', {}, ['complaint']],
  ['has files that are no pair', { served: installed, broken: true }, ['complaint']],
  ['serves something else', { served: earlier }, ['complaint']],
  ['was not restarted on purpose', { served: earlier, awaitingRestart: 'A' }, ['note']],
  ['has waited until its certificate ages', { served: aging, awaitingRestart: 'A' }, ['complaint']],
  ['has so waited in a half-done upgrade', { served: aging, awaitingRestart: 'A', newer: 'x' }, ['note', 'problem']],
])('a kubelet that %s', (_, { served, listener = '127.0.0.1', broken, awaitingRestart, newer, leftDown }, expected) => {
  const facts = {
    installed: { chain: [installed], broken },
    listener: listener || undefined,
    lastRestart: { leftDown },
    kubelet: { newerThanProcess: newer },
  }
  const health = judgeKubelet(facts, served && { chain: [served] }, { awaitingRestart }, { restart: true }, now)
  expect(Object.keys(health)).toEqual(expected)
})

test.each([
  [1, installed, 6 * HOUR],
  [3, installed, DAY],
  [50, installed, 7 * DAY],
  [50, aging, 5 * DAY],
])('after %i renewals that did not help, the next one waits (%#)', (count, held, rest) => {
  const state = { setback: { count, at: now.toISOString(), why: '' } }
  const codes = [rest - 1, rest].map((ms) => renewalPause(state, {}, held, later(ms))?.code)
  expect(codes).toEqual(['renewal-paused', undefined])
})

test('a complaint that comes straight back is not met with another restart', () => {
  const complaining = { complaint: 'it serves something else' }
  const state = { setback: nextSetback({}, undefined, complaining, now) }
  expect(renewalPause(state, complaining, installed, later(HOUR)).code).toBe('renewal-paused')
  expect(renewalPause(state, {}, installed, later(HOUR))).toBeUndefined()
  expect(nextSetback(state, undefined, {}, now)).toBeUndefined()
})
