import fc from 'fast-check'
import { expect, test } from 'vitest'
import { checkNames } from '../../../src/features/signer/names.js'
import { NodeClaims } from '../../../src/features/signer/node-claims.js'
import { evaluateCsr, hasPolicy } from '../../../src/features/signer/policy.js'
import { DAY, HOUR } from '../../../src/lib/duration.js'
import { readNode } from '../../../src/lib/kube/nodes.js'
import { decodePem, encodePem } from '../../../src/lib/x509/pem.js'
import { nodeObject } from '../../support/api-server.js'
import { newKey, servingRequest, servingSpec } from '../../support/kubelet-csr.js'
import { openssl } from '../../support/openssl.js'
import { inventoryOf, POLICY } from '../../support/signer-loop.js'

const SEEDED = { seed: 6, numRuns: 200 }
const CONTROL_PLANE = { 'node-role.kubernetes.io/control-plane': '' }
const NODES = { cp: ['10.0.0.100'], n1: ['10.0.0.1'], n2: ['10.0.0.2', 'n2.example.com'], n10: ['10.0.0.10'] }

/** `later` is what nodes add to their addresses after the signer has first seen them. */
function world({ nodes = NODES, later = {}, entries = {}, settings = {}, ...changes } = {}) {
  const claims = new NodeClaims()
  const set = (name, addresses, sequence) =>
    claims.set(
      name,
      readNode(nodeObject(name, { InternalIP: addresses }, name === 'cp' ? CONTROL_PLANE : {})),
      sequence,
    )
  for (const [name, addresses] of Object.entries(nodes)) set(name, addresses, 0)
  for (const [name, addresses] of Object.entries(later)) set(name, [...(nodes[name] ?? []), ...addresses], 1)
  return {
    ...{ policy: POLICY, inventory: inventoryOf(entries, settings), claims, approveOnly: false, lifetimeMs: DAY },
    ...{ serviceRanges: ['10.96.0.0/16'], apiEndpoints: ['10.0.0.100', '10.0.0.200', 'api.example.com'] },
    ...changes,
  }
}

const outcome = (spec, facts = world()) => evaluateCsr(spec, facts).reason?.replace('Certlet', '') ?? 'granted'

test.each([
  ['10.0.0.50', 'granted'],
  ['fd00::1', 'granted'],
  ['a.example.com', 'granted'],
  ['a.b.example.com', 'granted'],
  ['A.Example.COM', 'granted'],
  ['n10', 'NameOfAnotherNode'],
  ['N10', 'NameOfAnotherNode'],
  ['10.0.0.2', 'NameOfAnotherNode'],
  ['::ffff:10.0.0.2', 'NameOfAnotherNode'],
  ['n2.example.com', 'NameOfAnotherNode'],
  ['10.0.0.100', 'NameOfAnotherNode'],
  ['n2.example.com.', 'BadName'],
  ['10.0.0.200', 'ReservedName'],
  ['api.example.com', 'ReservedName'],
  ['10.96.0.1', 'ReservedName'],
  ['10.96.200.7', 'ReservedName'],
  ['kubernetes.default', 'ReservedName'],
  ['a.svc.example.com', 'ReservedName'],
  ['*.example.com', 'ReservedName'],
  ['169.254.1.1', 'ReservedName'],
  ['192.0.2.1', 'NameNotAllowed'],
  ['badexample.com', 'NameNotAllowed'],
  ['example.com.example.org', 'NameNotAllowed'],
  ['n1.example.org', 'NameNotAllowed'],
  ['n11', 'NameNotAllowed'],
  ['localhost', 'NameNotAllowed'],
])('n1 lists %s in its Node, and asks for it: %s', (name, expected) => {
  expect(outcome(servingSpec('n1', ['n1', name]), world({ later: { n1: [name] } }))).toBe(expected)
})

const listsN2 = { nodes: { ...NODES, n1: ['10.0.0.1', '10.0.0.2'] } }
const recordsN2 = { entries: { n2: { target: '10.0.0.2' } } }
const beforeN2 = { nodes: { n1: ['10.0.0.2'] }, later: { n2: ['10.0.0.2'] } }

test.each([
  ['its name, with no Node', 'n3', ['n3'], {}, 'granted'],
  ['an address that its Node lacks', 'n1', ['10.0.0.50'], {}, 'NameNotOnNode'],
  ['an address, with no Node', 'n3', ['10.0.0.3'], {}, 'NameNotOnNode'],
  [
    'a name that no wait makes valid, after one that may become so',
    'n1',
    ['10.0.0.50', 'n10'],
    {},
    'NameOfAnotherNode',
  ],
  ['an address alone', 'n1', ['10.0.0.1'], {}, 'granted'],
  ['the address that is its name', '192.0.2.7', ['192.0.2.7'], { later: { '192.0.2.7': [] } }, 'granted'],
  [
    "its name, which is another's address",
    '10.0.0.2',
    ['10.0.0.2'],
    { later: { '10.0.0.2': [] } },
    'NameOfAnotherNode',
  ],
  ['its address, which a new Node is named for', 'n2', ['10.0.0.2'], { later: { '10.0.0.2': [] } }, 'granted'],
  ["its name, which is a Service's", 'kubernetes', ['kubernetes'], {}, 'ReservedName'],
  ['its name, which is the API endpoint', 'api.example.com', ['api.example.com'], {}, 'ReservedName'],
  ['its name, which another listed first', 'n3', ['n3'], { nodes: { n1: ['n3'] }, later: { n3: [] } }, 'granted'],
  ['its entry, outside the ranges', 'n1', ['192.0.2.1'], { entries: { n1: { target: '192.0.2.1' } } }, 'granted'],
  ['an address listed twice from the start', 'n1', ['10.0.0.2'], listsN2, 'NameOfAnotherNode'],
  ['the same, as the other node', 'n2', ['10.0.0.2'], listsN2, 'NameOfAnotherNode'],
  ['the same, with an entry', 'n2', ['10.0.0.2'], { ...listsN2, ...recordsN2 }, 'granted'],
  ["another's entry, listed first", 'n1', ['10.0.0.2'], { ...beforeN2, ...recordsN2 }, 'NameOfAnotherNode'],
  ['its entry, which another listed first', 'n2', ['10.0.0.2'], { ...beforeN2, ...recordsN2 }, 'granted'],
  ['its own address, the API endpoint', 'cp', ['cp', '10.0.0.100'], {}, 'granted'],
  ['the floating address', 'cp', ['10.0.0.200'], { later: { cp: ['10.0.0.200'] } }, 'ReservedName'],
  ["the API's name", 'cp', ['api.example.com'], { later: { cp: ['api.example.com'] } }, 'ReservedName'],
  ['the API endpoint, as a worker', 'n1', ['10.0.0.200'], { nodes: { n1: ['10.0.0.200'] } }, 'ReservedName'],
  ['an excluded address', 'n1', ['10.0.0.1'], { settings: { exclude: ['10.0.0.0/30'] } }, 'ReservedName'],
  [
    'an admitted one',
    'n1',
    ['10.96.5.5'],
    { later: { n1: ['10.96.5.5'] }, settings: { admit: ['10.96.5.5'] } },
    'granted',
  ],
  ['no name', 'n1', [], {}, 'BadName'],
  ['101 names', 'n1', Array.from({ length: 101 }, (_, index) => `a${index}.example.com`), {}, 'BadName'],
])('a node asks for %s', (_, node, names, scene, expected) => {
  expect(outcome(servingSpec(node, names), world(scene))).toBe(expected)
})

function tampered() {
  const [bytes] = decodePem('CERTIFICATE REQUEST', servingRequest('n1', ['n1']))
  bytes[bytes.length - 1] ^= 1
  return encodePem('CERTIFICATE REQUEST', bytes)
}

test.each([
  ['a user', { username: 'alice' }, 'NotANode'],
  ['no user', { username: undefined }, 'NotANode'],
  ['a bootstrap token', { username: 'system:bootstrap:abcdef' }, 'NotANode'],
  ['a name outside system:nodes', { groups: ['system:authenticated'] }, 'NotANode'],
  ['n10, for n1', { username: 'system:node:n10' }, 'WrongSubject'],
  ['n1, for n10', { pem: servingRequest('n10', ['n1']) }, 'WrongSubject'],
  ['client auth too', { usages: ['digital signature', 'server auth', 'client auth'] }, 'WrongUsage'],
  ['no server auth', { usages: ['digital signature'] }, 'WrongUsage'],
  ["an older kubelet's usages", { usages: ['digital signature', 'key encipherment', 'server auth'] }, 'granted'],
  ['garbage', { pem: 'garbage' }, 'BadRequest'],
  ['nothing', { request: undefined }, 'BadRequest'],
  ['a wrong signature', { pem: tampered() }, 'BadRequest'],
])('a request from or with %s', (_, changes, expected) => {
  expect(outcome(servingSpec('n1', ['n1'], changes))).toBe(expected)
})

const P256 = ['ec', { namedCurve: 'P-256' }]
test.each([
  ['a kubelet', P256, '/O=system:nodes', ['subjectAltName=DNS:n1,IP:10.0.0.1'], 'granted'],
  ['a weak key', ['rsa', { modulusLength: 1024 }], '/O=system:nodes', ['subjectAltName=DNS:n1'], 'BadRequest'],
  ['no organisation', P256, '', ['subjectAltName=DNS:n1'], 'WrongSubject'],
  ['two organisations', P256, '/O=system:nodes/O=system:masters', ['subjectAltName=DNS:n1'], 'WrongSubject'],
  ['a URI', P256, '/O=system:nodes', ['subjectAltName=DNS:n1,URI:spiffe://a/b'], 'BadName'],
  ['an address as a DNS name', P256, '/O=system:nodes', ['subjectAltName=DNS:10.0.0.1'], 'BadName'],
  ['a CA', P256, '/O=system:nodes', ['subjectAltName=DNS:n1', 'basicConstraints=CA:TRUE'], 'WrongUsage'],
])("openssl's request for %s", (_, type, organisation, extensions, expected) => {
  const key = newKey(...type).export({ format: 'pem', type: 'pkcs8' })
  const args = ['req', '-new', '-key', 'key', '-subj', `${organisation}/CN=system:node:n1`]
  const pem = openssl([...args, ...extensions.flatMap((extension) => ['-addext', extension])], { key })
  expect(outcome(servingSpec('n1', [], { pem }))).toBe(expected)
})

test('a grant has the shorter lifetime, and the extra SANs only where certlet signs', () => {
  const entries = { n1: { target: '192.0.2.1', extraSans: ['lb.example.org'] } }
  const asking = (expirationSeconds, changes) =>
    evaluateCsr(servingSpec('n1', ['n1'], { expirationSeconds }), world({ entries, ...changes }))
  expect(asking(3600)).toMatchObject({ lifetimeMs: HOUR, names: ['n1', 'lb.example.org'] })
  expect([asking(undefined).lifetimeMs, asking(86_401).lifetimeMs]).toEqual([DAY, DAY])
  expect(asking(86_400, { approveOnly: true }).names).toEqual(['n1'])
  expect(asking(86_401, { approveOnly: true }).reason).toBe('CertletLifetimeTooLong')
})

test('a range, a suffix or a node is a policy', () => {
  const none = { allowCidrs: [], dnsSuffixes: [] }
  expect(hasPolicy(none, inventoryOf())).toBe(false)
  expect(hasPolicy(none, inventoryOf({ n1: {} }))).toBe(true)
  expect(hasPolicy({ ...none, allowCidrs: ['10.0.0.0/8'] }, inventoryOf())).toBe(true)
  expect(hasPolicy({ ...none, dnsSuffixes: ['example.com'] }, inventoryOf())).toBe(true)
})

const CONTESTED = ['n1', 'n2', 'n10', '10.0.0.1', '10.0.0.2', '10.0.0.10', 'n2.example.com', '10.0.0.50']
const listing = fc.dictionary(fc.constantFrom('n1', 'n2', 'n10', '10.0.0.2'), fc.subarray(CONTESTED))

test('whatever the Nodes list, and whenever, no name is granted to two of them', () => {
  const property = fc.property(listing, listing, (nodes, later) => {
    const facts = world({ nodes, later })
    for (const name of CONTESTED) {
      const winners = Object.keys({ ...nodes, ...later }).filter((node) => !checkNames(node, [name], facts))
      expect(winners.length, name).toBeLessThan(2)
    }
  })
  fc.assert(property, SEEDED)
})

test('nothing that others list later keeps a node from its names', () => {
  const property = fc.property(listing, (later) => {
    const facts = world({ later })
    for (const [node, addresses] of Object.entries(NODES)) {
      expect(checkNames(node, [node, ...addresses], facts)).toBeUndefined()
    }
  })
  fc.assert(property, SEEDED)
})

test('any text for a request or a requester is denied in printable words', () => {
  const facts = world()
  const property = fc.property(fc.string({ unit: 'binary' }), fc.boolean(), (text, asRequest) => {
    const changes = asRequest ? { pem: text } : { pem: '', username: `system:node:${text}` }
    const { reason, message } = evaluateCsr(servingSpec('n1', [], changes), facts)
    expect(reason).toMatch(/^Certlet(BadRequest|NotANode)$/)
    expect(message).not.toMatch(/[\p{Cc}\p{Cf}]/u)
  })
  fc.assert(property, SEEDED)
})
