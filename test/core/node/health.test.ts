import { createPublicKey } from 'node:crypto'
import { expect, test } from 'vitest'
import { judgeServed } from '../../../src/core/node/health.js'
import { judgeNeed } from '../../../src/features/kubelet-certs/need.js'
import { DAY } from '../../../src/lib/duration.js'
import { issueLeaf, makeCa } from '../../../src/lib/x509/issue.js'
import { generateKey } from '../../../src/lib/x509/keys.js'

const key = await generateKey('p256')
const ca = { key, certificate: makeCa(key) }
const leaf = (names = ['w1']) =>
  issueLeaf(ca, { nodeName: 'w1', publicKey: createPublicKey(key), names, lifetimeMs: 90 * DAY })
const served = (certificate) => ({ chain: [certificate], route: 'direct' })
const files = (certificate, broken = false) => ({ chain: [certificate], broken })
const expected = ({ days = 0, ...rest } = {}) => ({
  trusted: [ca.certificate],
  choice: { names: ['w1'], given: ['w1'], withheld: [] },
  holderOf: (name) => (name === 'w2' ? 'w2' : undefined),
  now: new Date(Date.now() + days * DAY),
  ...rest,
})

const [fine, other, nameless, greedy] = [leaf(), leaf(), leaf(['x']), leaf(['w1', 'w2'])]

test.each([
  ['ok', fine, files(fine), { days: 59 }],
  ['expiring', fine, files(fine), { days: 61 }],
  ['san-drift', nameless, files(nameless), { days: 61 }],
  ['san-drift', greedy, files(greedy), {}],
  ['untrusted', nameless, files(nameless), { trusted: [] }],
  ['expired', fine, files(fine), { days: 91, trusted: [] }],
  ['stale', fine, files(other), { days: 91 }],
  ['stale', fine, files(fine, true), {}],
])('the first status that applies is %s: case %#', (status, certificate, installed, against) => {
  expect(judgeServed(served(certificate), installed, expected(against)).status).toBe(status)
})

test('a deliberate install is left alone only until the served certificate is expiring', () => {
  const later = issueLeaf(ca, { nodeName: 'w1', publicKey: createPublicKey(key), names: ['w1'], lifetimeMs: 900 * DAY })
  const facts = { installed: files(later), listener: '127.0.0.1', kubelet: {} }
  const renews = (days, memory) =>
    judgeNeed(facts, served(fine), expected({ days }), memory, { onUpgrade: true, leaveInstalled: true }).renew
  expect(renews(59, { awaitingRestart: later.serial })).toBe(false)
  expect(renews(61, { awaitingRestart: later.serial })).toBe(true)
  expect(renews(1, {})).toBe(true)
})

test('a certificate that ends with its CA is not renewed in vain', () => {
  const ending = { key, certificate: makeCa(key, { lifetimeMs: 30 * DAY }) }
  const last = issueLeaf(ending, {
    nodeName: 'w1',
    publicKey: createPublicKey(key),
    names: ['w1'],
    lifetimeMs: 90 * DAY,
  })
  const facts = { installed: files(last), listener: '127.0.0.1', kubelet: {} }
  const need = judgeNeed(facts, served(last), expected({ days: 25, trusted: [ending.certificate] }), {}, {})
  expect(need).toMatchObject({ renew: false, problem: { code: 'ca-expiring' } })
})
