import fc from 'fast-check'
import { expect, test } from 'vitest'
import { fitToLimit, MAX_BYTES } from '../../../src/features/proxy/no-proxy/fit.js'
import { noProxyMatcher } from '../../../src/lib/net/no-proxy.js'
import { seeded } from '../../support/arbitraries.js'

const KEPT = ['.svc', '10.96.0.0/16', 'cp1.corp.example', '192.0.2.1']
const directIn = ({ entries }) => {
  const direct = noProxyMatcher(entries.join(','))
  return (host) => direct(host, 443)
}
const many = (make, count = 5000) => Array.from({ length: count }, (_, index) => make(index)).flat()
const scatter = (index) => Math.imul(index + 1, 2654435761) >>> 8
const v4 = (first, rest) => `${first}.${rest >> 16}.${(rest >> 8) & 255}.${rest & 255}`
const dashed = (address) => address.replaceAll('.', '-')

test('a list that fits keeps every plain address', () => {
  const hosts = ['10.0.0.0', '10.0.0.1', '10.0.0.2', '10.0.0.3', 'w1']
  expect(fitToLimit(['.svc'], hosts)).toEqual({ entries: ['.svc', ...hosts], widened: [], dropped: [] })
})

test('neighbours are merged without loss before anything is widened', () => {
  const hosts = many((index) => v4(10, index), 513)
  expect(fitToLimit([], hosts)).toEqual({ entries: ['10.0.0.0/23', '10.0.2.0'], widened: [], dropped: [] })
})

test('widening stops as soon as the list fits, and takes private ranges first', () => {
  const hosts = ['10.0.0.1', '10.0.0.2', '10.0.9.1', '10.0.9.200', '198.51.100.1', '198.51.100.2']
  expect(fitToLimit([], hosts, 55).entries).toEqual(['10.0.0.0/30', '10.0.9.0/24', '198.51.100.1', '198.51.100.2'])
})

test('a few names choose no domain', () => {
  const hosts = ['a1.victim.com', 'a2.victim.com', 'a3.victim.com', 'a4.victim.com']
  expect(fitToLimit([], hosts, 30)).toMatchObject({ widened: [], dropped: hosts.slice(2) })
})

const STRANGERS = [
  '8.8.8.8',
  '11.0.0.1',
  '2606:4700::1',
  'registry.k8s.io',
  's3.amazonaws.com',
  'x.co.uk',
  'x.internal',
]

test.each([
  ['dense', (i) => [v4(10, i + 5), `w${i}.k8s.corp.example`], { widened: ['.k8s.corp.example'], dropped: [] }],
  ['scattered', (i) => [v4(10, scatter(i)), `w${i}.rack${i % 400}.corp.example`], { dropped: [] }],
  ['IPv6', (i) => [`fd00:1:2:${(1 + (i % 600)).toString(16)}::${(i + 1).toString(16)}`], { dropped: [] }],
  ['public IPv6', (i) => [`2001:db8:1:1:${(1 + (scatter(i) % 65000)).toString(16)}::1`], { dropped: [] }],
  ['short names', (i) => [v4(10, i * 3), `worker-${i}`], { dropped: /^worker-/ }],
  ['a country domain', (i) => [`w${i}.co.uk`], { widened: [], dropped: /co\.uk$/ }],
  [
    'EC2',
    (i) => {
      const [inner, outer] = [v4(10, i * 7), v4(52, scatter(i))]
      return [inner, outer, `ip-${dashed(inner)}.ec2.internal`, `ec2-${dashed(outer)}.compute-1.amazonaws.com`]
    },
    { dropped: /^52\.|amazonaws\.com$/ },
  ],
])('5,000 nodes fit: %s', (_layout, make, { widened, dropped }) => {
  const hosts = many(make)
  const fitted = fitToLimit(KEPT, hosts)
  const [direct, lost] = [directIn(fitted), new Set(fitted.dropped)]
  expect(fitted.entries.join(',').length).toBeLessThanOrEqual(MAX_BYTES)
  expect(fitted.entries).toEqual(expect.arrayContaining(KEPT))
  expect(hosts.filter((host, index) => index % 97 === 0 && direct(host) === lost.has(host))).toEqual([])
  expect(STRANGERS.filter(direct)).toEqual([])
  expect(fitted.entries.filter((entry) => /^52\..*\/(1?\d|2[0-3])$/.test(entry))).toEqual([])
  if (widened) expect(fitted.widened).toEqual(widened)
  if (Array.isArray(dropped)) expect(fitted.dropped).toEqual([])
  else expect(new Set(fitted.dropped.map((host) => dropped.test(host)))).toEqual(new Set([true]))
})

const host = fc.oneof(
  fc
    .tuple(fc.constantFrom('10.0', '10.200', '172.31', '192.168', '203.0'), fc.nat(3), fc.nat(40))
    .map((p) => p.join('.')),
  fc.tuple(fc.constantFrom('fd00:', '2001:db8:'), fc.integer({ min: 1, max: 99 })).map((parts) => parts.join(':')),
  fc
    .tuple(fc.nat(99), fc.constantFrom('', '.a.corp.example', '.b.corp.example', '.io', '.compute.amazonaws.com'))
    .map(([number, domain]) => `w${number}${domain}`),
)

test('every host goes direct or is reported, within the limit, in whatever order they come', () => {
  const lists = fc.array(host, { maxLength: 80, size: 'max' })
  const property = fc.property(lists, fc.integer({ min: 60, max: 700 }), (hosts, limit) => {
    const fitted = fitToLimit(KEPT, hosts, limit)
    const direct = directIn(fitted)
    expect([...new Set(hosts.filter((each) => !direct(each)))].sort()).toEqual(fitted.dropped)
    expect(fitted.entries.join(',').length).toBeLessThanOrEqual(limit)
    expect(fitted.entries).toEqual(expect.arrayContaining(KEPT))
    expect(STRANGERS.filter(direct)).toEqual([])
    expect(fitToLimit(KEPT.toReversed(), [...hosts.toReversed(), ...hosts], limit)).toEqual(fitted)
  })
  fc.assert(property, seeded(80))
})
