import { X509Certificate } from 'node:crypto'
import { expect, test } from 'vitest'
import { DAY, HOUR, MINUTE } from '../../../src/lib/duration.js'
import { CertletError } from '../../../src/lib/errors.js'
import { issueLeaf } from '../../../src/lib/x509/issue.js'
import { base64, failure, nodeObject } from '../../support/api-server.js'
import { newKey, servingRequest } from '../../support/kubelet-csr.js'
import { inventoryOf, newSigning, signerCluster, until } from '../../support/signer-loop.js'

const N1 = ['n1', '10.0.0.1']
const APPROVED = { type: 'Approved', status: 'True', reason: 'CertletApproved' }
const denied = (reason) => ({ type: 'Denied', status: 'True', reason })
const lifeOf = (leaf) => Date.parse(leaf.validTo) - Date.parse(leaf.validFrom)

test('writes the certificate, then the approval, with one audit line and one ledger entry', async () => {
  const { start, file, decided, leaf, writes, signing } = await signerCluster()
  const inventory = inventoryOf({ n1: { extraSans: ['*.n1.example.org'] } })
  const key = newKey()
  const one = await start({ inventory: async () => inventory })
  file('a', 'n1', N1, { pem: servingRequest('n1', N1, key), expirationSeconds: 600 })
  expect(await decided('a')).toMatchObject(APPROVED)
  expect(writes('a')).toEqual(['status', 'approval'])
  const issued = leaf('a')
  expect(issued.verify(new X509Certificate(signing.certificate.pem).publicKey)).toBe(true)
  expect(issued.checkPrivateKey(key)).toBe(true)
  expect(issued.subject).toBe('O=system:nodes\nCN=system:node:n1')
  expect(issued.subjectAltName).toBe('DNS:n1, IP Address:10.0.0.1, DNS:*.n1.example.org')
  expect(lifeOf(issued)).toBe(11 * MINUTE)
  expect(signing.recorded).toMatchObject([{ node: 'n1', serial: issued.serialNumber }])
  await until(() => expect(one.logged('decision')).toMatchObject([{ csr: 'a', serial: issued.serialNumber }]))
  expect(await one.metrics()).toContain('decisions_total{outcome="issued",reason="CertletApproved"} 1')
  file('b', 'n1', N1, { expirationSeconds: 400 * 86_400 })
  await decided('b')
  expect(lifeOf(leaf('b'))).toBe(30 * DAY + HOUR)
})

test('denies with the reason in the CSR and an Event, leaves others alone, and lives on', async () => {
  const { api, start, file, decided, csr, writes } = await signerCluster()
  file('name', 'n1', ['n10'])
  file('garbage', 'n1', N1, { pem: 'garbage' })
  file('service', 'n1', ['10.96.4.4'])
  file('client', 'n1', N1, { signerName: 'kubernetes.io/kube-apiserver-client-kubelet' })
  file('rival', 'n1', N1, { status: { conditions: [{ ...APPROVED, reason: 'AutoApproved' }] } })
  const one = await start()
  expect(await decided('name')).toMatchObject({ ...denied('CertletNameOfAnotherNode'), message: 'n10 belongs to n10' })
  expect(await decided('garbage')).toMatchObject(denied('CertletBadRequest'))
  expect(await decided('service')).toMatchObject(denied('CertletReservedName'))
  await until(() => expect(api.list('/api/v1/events')).toHaveLength(3))
  expect(api.list('/api/v1/events').find(({ involvedObject }) => involvedObject.name === 'name')).toMatchObject({
    type: 'Warning',
    reason: 'CertletNameOfAnotherNode',
    involvedObject: { kind: 'CertificateSigningRequest', uid: csr('name').metadata.uid },
  })
  csr('rival').metadata.labels = { changed: 'later' }
  file('good', 'n1', N1)
  expect(await decided('good')).toMatchObject(APPROVED)
  expect([writes('name'), writes('client'), writes('rival')]).toEqual([['approval'], [], []])
  expect(one.logged('rival-approver')).toMatchObject([{ csr: 'rival', reason: 'AutoApproved' }])
  expect(await one.metrics()).toContain('rival_decisions_total{outcome="approved"} 1')
})

test('approves without signing, up to the lifetime', async () => {
  const { start, file, decided, writes } = await signerCluster()
  file('short', 'n1', N1, { expirationSeconds: 3600 })
  file('long', 'n1', N1, { expirationSeconds: 3601 })
  await start({ signing: undefined, lifetimeMs: HOUR })
  expect(await decided('short')).toMatchObject(APPROVED)
  expect(await decided('long')).toMatchObject(denied('CertletLifetimeTooLong'))
  expect(writes('short')).toEqual(['approval'])
})

test("with no --lifetime, approves up to the inventory's", async () => {
  const { start, file, decided } = await signerCluster()
  file('short', 'n1', N1, { expirationSeconds: 3600 })
  file('long', 'n1', N1, { expirationSeconds: 3601 })
  await start({ signing: undefined, inventory: async () => ({ ...inventoryOf(), lifetimeMs: HOUR }) })
  expect(await decided('short')).toMatchObject(APPROVED)
  expect(await decided('long')).toMatchObject(denied('CertletLifetimeTooLong'))
})

test("finishes a dead leader's CSR, and approves no other certificate", async () => {
  const { start, file, decided, writes, signing } = await signerCluster()
  const key = newKey()
  const left = (name, ca, changes = {}) => {
    const { pem } = issueLeaf(ca, { nodeName: 'n1', publicKey: key, names: N1, lifetimeMs: DAY, ...changes })
    file(name, 'n1', N1, { pem: servingRequest('n1', N1, key), status: { certificate: base64(pem) } })
  }
  left('ours', signing.ca)
  left('other-ca', newSigning().ca)
  left('other-key', signing.ca, { publicKey: newKey() })
  left('other-node', signing.ca, { nodeName: 'n2' })
  left('more-names', signing.ca, { names: [...N1, 'n2'] })
  left('fewer-names', signing.ca, { names: ['n1'] })
  left('expired', signing.ca, { now: new Date(Date.now() - 2 * DAY) })
  await start({ graceMs: 0 })
  expect(await decided('ours')).toMatchObject(APPROVED)
  expect([writes('ours'), signing.recorded]).toEqual([['approval'], []])
  for (const name of ['other-ca', 'other-key', 'other-node', 'more-names', 'fewer-names', 'expired']) {
    expect(await decided(name), name).toMatchObject(denied('CertletForeignCertificate'))
  }
})

test('two replicas at once decide each CSR once', async () => {
  const { start, file, decided, leaf } = await signerCluster()
  const names = Array.from({ length: 30 }, (_, index) => `csr-${index}`)
  for (const name of names) file(name, 'n1', N1)
  const both = await Promise.all([start(), start()])
  for (const name of names) expect((await decided(name)).message).toContain(leaf(name).serialNumber)
  const audited = () => both.flatMap((each) => each.logged('decision')).map(({ csr, serial }) => `${csr} ${serial}`)
  await until(() => expect(audited().sort()).toEqual(names.map((name) => `${name} ${leaf(name).serialNumber}`).sort()))
  expect(both.flatMap((each) => each.logged('csr-failed'))).toEqual([])
})

test('a request waits for its Node, and is denied only once the API server agrees', async () => {
  const { api, start, file, decided, writes } = await signerCluster()
  const patient = await start({ graceMs: HOUR })
  file('early', 'n3', ['n3', '10.0.0.3'])
  file('later', 'n1', N1)
  await decided('later')
  expect(writes('early')).toEqual([])
  api.nodes.push(nodeObject('n3', { InternalIP: '10.0.0.3' }))
  expect(await decided('early')).toMatchObject(APPROVED)
  await patient.stepDown()

  const unseen = nodeObject('n4', { InternalIP: '10.0.0.4' })
  const asksForN4 = ({ query }) => query.get('fieldSelector') === 'metadata.name=n4'
  api.intercept = (request) => (asksForN4(request) ? { body: { items: [unseen] } } : undefined)
  file('lagging', 'n4', ['10.0.0.4'])
  file('never', 'n1', ['10.0.0.99'])
  await start({ graceMs: 0 })
  expect(await decided('never')).toMatchObject(denied('CertletNameNotOnNode'))
  await until(() => expect(api.requests.filter(asksForN4).length).toBeGreaterThan(1))
  api.nodes.push(unseen)
  expect(await decided('lagging')).toMatchObject(APPROVED)
})

test("a Node that begins to list another's address neither gets it nor spoils it", async () => {
  const { api, start, file, decided } = await signerCluster()
  const one = await start()
  await until(() => expect(one.signer.staleReason()).toBeUndefined())
  api.nodes[0].status.addresses.push({ type: 'ExternalIP', address: '10.0.0.2' })
  // Once this is granted, the signer has seen the change before it.
  api.nodes.push(nodeObject('n3', { InternalIP: '10.0.0.3' }))
  file('seen', 'n3', ['10.0.0.3'])
  await decided('seen')
  for (const round of ['running', 'restarted']) {
    file(`n1-${round}`, 'n1', [...N1, '10.0.0.2'])
    file(`n2-${round}`, 'n2', ['n2', '10.0.0.2'])
    if (round === 'restarted') await start()
    expect(await decided(`n1-${round}`)).toMatchObject(denied('CertletNameOfAnotherNode'))
    expect(await decided(`n2-${round}`)).toMatchObject(APPROVED)
    await one.stepDown()
  }
})

test('the order of a list of Nodes gives nobody an address', async () => {
  const { api, start, file, decided } = await signerCluster()
  api.nodes[0].status.addresses.push({ type: 'ExternalIP', address: '10.0.0.2' })
  file('a', 'n1', ['10.0.0.2'])
  await start()
  expect((await decided('a')).message).toContain('the Node n2 lists 10.0.0.2 too')
})

test.each(['/api/v1/nodes', '/apis/networking.k8s.io/v1/servicecidrs'])('decides nothing without %s', async (down) => {
  const { api, start, file, decided, writes } = await signerCluster()
  api.intercept = ({ path }) => (path === down ? failure(503, 'etcd is away') : undefined)
  file('a', 'n1', ['n1'])
  const one = await start({ graceMs: 0 })
  await until(() => expect(one.logged('watch-failed').length).toBeGreaterThan(1))
  await until(() => expect(one.signer.staleReason()).toContain('etcd is away'))
  expect(writes('a')).toEqual([])
  expect(await one.metrics()).toContain('certlet_signer_backlog 1')
  api.intercept = () => undefined
  expect(await decided('a')).toMatchObject(APPROVED)
})

test('outlasts a stale inventory, a CA that is away and failed writes, and signs once', async () => {
  const { api, start, file, decided, signing } = await signerCluster()
  const once = (code, value) => {
    let calls = 0
    return async () => (calls++ === 0 ? Promise.reject(new CertletError(code, 'away', 'Wait.')) : value)
  }
  const refusals = [failure(500), failure(429, 'slow down', { 'retry-after': '0' })]
  api.intercept = ({ method }) => (method === 'PUT' ? refusals.shift() : undefined)
  file('a', 'n1', N1)
  const one = await start({ inventory: once('stale', inventoryOf()), signing: once('vault-away', signing) })
  expect(await decided('a')).toMatchObject(APPROVED)
  expect(one.logged('csr-failed').map(({ code }) => code)).toEqual(['stale', 'vault-away', 'api-failed'])
  expect(signing.recorded).toHaveLength(1)
})

test('an approval whose answer is lost still has its audit line', async () => {
  const { api, start, file, csr } = await signerCluster()
  api.intercept = ({ path, body }) => {
    if (!path.endsWith('/approval')) return undefined
    csr('a').status = body.status
    return failure(504)
  }
  file('a', 'n1', N1)
  const one = await start()
  await until(() => expect(one.logged('decision')).toMatchObject([{ csr: 'a', outcome: 'issued' }]))
})

test('a flood from one node, and a CSR that always fails, keep no other node waiting', async () => {
  const { api, start, file, decided, signing } = await signerCluster()
  const pem = servingRequest('n1', N1)
  api.intercept = ({ method, path }) => (method === 'PUT' && path.includes('/stuck/') ? failure(422) : undefined)
  file('stuck', 'n2', ['n2'])
  for (let index = 0; index < 100; index++) file(`flood-${index}`, 'n1', N1, { pem })
  file('last', 'n2', ['n2'])
  await start()
  expect(await decided('last')).toMatchObject(APPROVED)
  expect(signing.recorded.findLastIndex(({ node }) => node === 'n2')).toBeLessThan(20)
})

test('a CSR too large to keep is read when its turn comes', async () => {
  const { start, file, decided, csr } = await signerCluster()
  file('a', 'n1', N1)
  csr('a').metadata.annotations = { padding: 'x'.repeat(100_000) }
  await start()
  expect(await decided('a')).toMatchObject(APPROVED)
})

test('a standby writes nothing, knows the expiries, and drops one with its Node', async () => {
  const { api, start, file, decided, leaf, writes } = await signerCluster()
  file('a', 'n1', N1)
  const first = await start()
  await decided('a')
  await first.stepDown()
  file('b', 'n2', ['n2'])
  const second = await start({ leads: false })
  const line = `certificate_expiry_timestamp_seconds{node="n1"} ${Date.parse(leaf('a').validTo) / 1000}`
  await until(async () => expect(await second.metrics()).toContain(line))
  api.nodes.shift()
  await until(async () => expect(await second.metrics()).not.toContain('node="n1"'))
  expect(writes('b')).toEqual([])
  second.lead()
  expect(await decided('b')).toMatchObject(APPROVED)
})

test.each([
  ['another subject', { nodeName: 'other' }, 'has the subject'],
  ['a name respelled', { verbatim: undefined }, 'lacks N1, with its capitals'],
  ['most of its life behind it', { now: new Date(Date.now() - 25 * DAY) }, 'is due for renewal'],
])('withholds a certificate with %s, which would start a burst of CSRs', async (_, changes, fault) => {
  const { start, file, writes, signing } = await signerCluster()
  signing.authority = {
    issue: async (order) => [issueLeaf(signing.ca, { ...order, publicKey: order.key, ...changes })],
  }
  file('a', 'n1', ['N1'])
  const one = await start()
  await until(() => expect(one.logged('csr-failed')[0]?.message).toContain(fault))
  expect([writes('a'), signing.recorded]).toEqual([[], []])
})

test('a long name and capitals stay as the kubelet wrote them, so it does not ask again', async () => {
  const { api, start, file, decided, leaf } = await signerCluster()
  const node = `${'a'.repeat(60)}.example.com`
  api.nodes.push(nodeObject(node, { InternalDNS: 'Long.Example.com' }))
  file('a', node, [node, 'Long.Example.com'])
  await start()
  expect(await decided('a')).toMatchObject(APPROVED)
  expect(leaf('a').subject).toBe(`O=system:nodes\nCN=system:node:${node}`)
  expect(leaf('a').subjectAltName).toContain('DNS:Long.Example.com')
})
