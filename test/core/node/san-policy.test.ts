import fc from 'fast-check'
import { expect, test } from 'vitest'
import { chooseNames, refuseWithheld } from '../../../src/core/node/san-policy.js'
import { normalizeName } from '../../../src/lib/x509/names.js'
import { anyName, ipv4, seeded } from '../../support/arbitraries.js'

const on = (device, address, temporary = false) => ({ device, address, temporary })

function choose({ spec, settings, holders = {}, ...rest } = {}) {
  return chooseNames({
    spec: { name: 'w1', target: 'w1.example.com', role: 'worker', extraSans: [], ...spec },
    reached: ['192.0.2.1'],
    interfaces: [],
    dialled: [],
    apiEndpoints: [],
    serviceRanges: [],
    settings: { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [], ...settings },
    holderOf: (name) => new Map(Object.entries(holders)).get(name),
    ...rest,
  })
}

test("the operator's names are taken as given, even another node's", () => {
  const { names } = choose({ spec: { extraSans: ['vip.example.com'] }, holders: { 'vip.example.com': 'w2' } })
  expect(names).toEqual(['w1', 'w1.example.com', '192.0.2.1', 'vip.example.com', 'localhost', '127.0.0.1', '::1'])
})

test.each([
  ['link-local', { interfaces: [on('eth0', 'fe80::1')] }],
  ['link-local', { interfaces: [on('eth0', '169.254.20.10')] }],
  ['temporary', { interfaces: [on('eth0', '2001:db8::7', true)] }],
  ['loopback interface', { interfaces: [on('lo', '198.51.100.1')] }],
  ['docker0', { interfaces: [on('docker0', '172.17.0.1')] }],
  ['br-0123456789ab', { interfaces: [on('br-0123456789ab', '172.18.0.1')] }],
  ['kube-ipvs0', { interfaces: [on('kube-ipvs0', '10.100.0.7')] }],
  ['unknown interface', { interfaces: [on(undefined, '10.100.0.7')] }],
  ['Service address', { dialled: ['10.96.0.1'] }],
  ['Service address', { dialled: ['172.20.3.4'], serviceRanges: ['172.20.0.0/16'] }],
  ['Service name', { dialled: ['kubernetes.default.svc'] }],
  ['wildcard', { dialled: ['*.example.com'], settings: { admit: ['*.example.com'] } }],
  ['API endpoint', { interfaces: [on('eth0', '192.0.2.100')], apiEndpoints: ['192.0.2.100'] }],
  [
    'API endpoint',
    {
      spec: { role: 'control-plane' },
      interfaces: [on('eth0', '192.0.2.1'), on('eth0', '192.0.2.100')],
      apiEndpoints: ['192.0.2.100'],
    },
  ],
  [
    'belongs to w2',
    { interfaces: [on('eth0', '192.0.2.2')], holders: { '192.0.2.2': 'w2' }, settings: { admit: ['192.0.2.0/24'] } },
  ],
  ['certlet.yaml', { interfaces: [on('eth1', '198.51.100.1')], settings: { exclude: ['198.51.100.0/24'] } }],
  ['certlet.yaml', { interfaces: [on('wg0', '198.51.100.1')], settings: { excludeInterfaces: ['wg*'] } }],
])('left out, with the reason "%s": case %#', (reason, sources) => {
  const { names, given, leftOut } = choose(sources)
  expect(names).toEqual(given)
  expect(leftOut.map((item) => item.reason)).toEqual([expect.stringContaining(reason)])
})

test.each([
  ['an ordinary bridge', { interfaces: [on('br-ex', '198.51.100.1')] }],
  [
    'an admitted interface',
    { interfaces: [on('docker0', '198.51.100.1')], settings: { admitInterfaces: ['docker0'] } },
  ],
  ['an admitted range', { interfaces: [on('lo', '198.51.100.1')], settings: { admit: ['198.51.100.0/24'] } }],
  ['a dialled address on any interface', { interfaces: [on('lo', '198.51.100.1')], dialled: ['198.51.100.1'] }],
  [
    "a lone control plane's own address",
    { spec: { role: 'control-plane' }, interfaces: [on('eth1', '198.51.100.1')], apiEndpoints: ['198.51.100.1'] },
  ],
])('taken: %s', (_what, sources) => {
  const { names, leftOut } = choose(sources)
  expect([names.at(-1), leftOut]).toEqual(['198.51.100.1', []])
})

test("leaving out what clients dial is an error, unless it was the operator's wish", () => {
  expect(() => refuseWithheld(choose({ dialled: ['192.0.2.2'], holders: { '192.0.2.2': 'w2' } }))).toThrow('w2')
  expect(choose({ dialled: ['192.0.2.2'], settings: { exclude: ['192.0.2.2'] } }).withheld).toEqual([])
})

test('a flood of claims is refused', () => {
  const interfaces = Array.from({ length: 101 }, (_, index) => on('eth0', `198.51.100.${index}`))
  expect(() => choose({ interfaces })).toThrow('at most 100')
})

test("whatever a node claims, it gets no other's name, keeps its given ones, and every claim is accounted for", () => {
  const device = fc.constantFrom('eth0', 'lo', 'cni0', 'kube-ipvs0', undefined)
  const claims = fc.tuple(fc.array(fc.tuple(device, ipv4)), fc.array(anyName.map(normalizeName)), fc.func(fc.boolean()))
  const property = fc.property(claims, ([found, dialled, isTaken]) => {
    const interfaces = found.map(([name, address]) => on(name, address))
    const holderOf = (name) => (isTaken(name) ? 'other' : undefined)
    const { names, given, leftOut } = choose({ interfaces, dialled, holderOf })
    expect(names.slice(0, given.length)).toEqual(choose().names)
    expect(names.slice(given.length).filter(holderOf)).toEqual([])
    const all = [...names, ...leftOut.map(({ name }) => name)]
    expect(all.sort()).toEqual([...new Set([...given, ...dialled, ...found.map(([, address]) => address)])].sort())
  })
  fc.assert(property, seeded(200))
})

test.each([
  ['the gateway', '192.0.2.1', true],
  ['a node behind its forwarded port', '192.0.2.2', false],
])('a target that two nodes share: %s', (_, address, holds) => {
  const { names } = chooseNames({
    spec: { name: 'n', target: 'gw.example.com', role: 'worker', via: 'ssh', extraSans: [] },
    reached: ['192.0.2.1'],
    interfaces: [{ address, device: 'eth0', temporary: false }],
    dialled: [],
    apiEndpoints: [],
    serviceRanges: [],
    settings: { exclude: [], admit: [], excludeInterfaces: [], admitInterfaces: [] },
    holderOf: () => undefined,
    isShared: (name) => name === '192.0.2.1' || name === 'gw.example.com',
  })
  expect([names.includes('192.0.2.1'), names.includes('gw.example.com')]).toEqual([holds, holds])
})
