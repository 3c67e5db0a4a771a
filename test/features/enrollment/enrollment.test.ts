import { mkdirSync, readFileSync, rmdirSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { revokeCredentialsOf } from '../../../src/core/folder/enrollments.js'
import { Refusal } from '../../../src/core/service/http.js'
import { Challenges } from '../../../src/features/enrollment/service/challenges.js'
import { renewalReason } from '../../../src/features/enrollment/service/due.js'
import { RenewalSlots, SLOT_TIMEOUT_MS } from '../../../src/features/enrollment/service/renewal-slots.js'
import { forgetNodes } from '../../../src/features/nodes/entries.js'
import { DAY, HOUR, MINUTE } from '../../../src/lib/duration.js'
import { makeRequest } from '../../../src/lib/x509/request.js'
import { initialised, snapshot } from '../../support/cli.js'
import {
  claiming,
  ledgerOf,
  openRoutes,
  openRoutesOnCopy,
  refused,
  SOURCE,
  sansOf,
} from '../../support/enrollment-routes.js'
import { opensslKey, opensslRequest, opensslVerify } from '../../support/openssl.js'

const template = await initialised()
const fresh = (options) => openRoutesOnCopy(template.dir, options)
const later = (milliseconds) => vi.setSystemTime(Date.now() + milliseconds)
const setManager = (desk, managedBy) =>
  desk.folder().editNodes((nodes) => nodes.map((node) => ({ ...node, managedBy })))
afterEach(() => vi.useRealTimers())

describe('tokens', () => {
  test('one admits its node and no other, and is neither stored nor logged', async () => {
    const desk = await fresh()
    const token = await desk.token('a', { extraSans: ['a.example.com'] })
    await desk.token('b')
    const secret = token.split('.')[2]
    await refused(desk.enroll('b', { token }), 'wrong-node')
    await refused(desk.enroll('b', { token: token.replace(/a$/, 'b') }), 'wrong-node')
    await refused(desk.enroll('a', { token: token.replace(secret, '0'.repeat(64)) }), 'credential-unknown')
    await refused(desk.enroll('a', {}), 'credential-unknown')
    await refused(desk.enroll(token, { token }), 'bad-name')
    expect(ledgerOf(desk.dir)).toEqual([])

    const grant = await desk.enroll('A', { token })
    expect(opensslVerify(grant.chain, template.read('pki/kubelet-ca.crt'), { name: 'a.example.com' })).toBe('OK')
    const [{ serial }] = ledgerOf(desk.dir)
    expect(desk.logs.map(({ outcome }) => outcome)).toEqual([...Array(5).fill('refused'), 'issued'])
    expect(desk.logs.at(-1)).toMatchObject({ node: 'a', source: SOURCE, attestor: 'token', serial })
    expect(JSON.stringify([desk.logs, snapshot(desk.dir)])).not.toContain(secret)
    expect(JSON.stringify(grant)).not.toContain('PRIVATE KEY')
    const metrics = await desk.metrics.metrics()
    expect(metrics).toContain('outcome="refused",code="wrong-node"} 2')
    expect(metrics).toContain(`{node="a"} ${Date.parse(ledgerOf(desk.dir)[0].notAfter) / 1000}`)
  })

  test('a revoked or expired one is refused', async () => {
    const desk = await fresh()
    const [a, b] = [await desk.token('a'), await desk.token('b')]
    await revokeCredentialsOf(desk.dir, ['a'])
    await refused(desk.enroll('a', { token: a }), 'credential-revoked')
    later(HOUR)
    await refused(desk.enroll('b', { token: b }), 'credential-expired')
    expect(ledgerOf(desk.dir)).toEqual([])
  })

  test('fifty racing uses yield one certificate, even across two services, and a third remembers', async () => {
    const desk = await fresh()
    const desks = [desk, await openRoutes(desk.dir)]
    const token = await desk.token('a')
    const results = await Promise.allSettled(Array.from({ length: 50 }, (_, i) => desks[i % 2].enroll('a', { token })))
    expect(results.flatMap(({ reason }) => reason?.code ?? [])).toEqual(Array(49).fill('credential-used'))
    expect(ledgerOf(desk.dir)).toHaveLength(1)
    await refused((await openRoutes(desk.dir)).enroll('a', { token }), 'credential-used')
  })

  test('a revocation stops an enrollment that is under way', async () => {
    const desk = await fresh({ clients: { issue: () => revokeCredentialsOf(desk.dir, ['a']) } })
    const clientRequest = opensslRequest(opensslKey())
    await refused(desk.enroll('a', { token: await desk.token('a') }, { clientRequest }), 'credential-revoked')
    expect(ledgerOf(desk.dir)).toEqual([])
  })

  test('a bad request is refused and logged, issues nothing, and leaves the token good', async () => {
    const clients = { issue: () => Promise.reject(new Refusal(409, 'node-taken', 'taken', '')) }
    const desk = await fresh({ clients })
    const [token, key] = [await desk.token('a'), opensslKey()]
    const asking = (extension) => opensslRequest(key, '/CN=a', ['-addext', extension])
    const forged = Buffer.from(opensslRequest(key).replace(/-.*-/g, ''), 'base64')
    forged[forged.length - 1] ^= 1
    const label = 'CERTIFICATE REQUEST-----\n'
    const cases = [
      ['bad-request', { request: `-----BEGIN ${label}${forged.toString('base64')}\n-----END ${label}` }],
      ['bad-request', { request: opensslRequest(opensslKey('rsa1024')) }],
      ['ca-requested', { request: asking('basicConstraints=CA:TRUE') }],
      ['name-not-granted', { request: asking('subjectAltName=DNS:a,DNS:b') }],
      ['name-not-granted', { request: asking('subjectAltName=URI:urn:certlet:enrollment') }],
      ['name-not-granted', { request: opensslRequest(key, '/O=system:nodes/CN=system:node:b') }],
      ['name-not-granted', { request: opensslRequest(key, '/O=system:masters/CN=a') }],
      ['dialled-name-withheld', { claims: claiming([], ['198.51.100.1']) }],
      ['key-reused', { request: opensslRequest(key), clientRequest: opensslRequest(key) }],
      ['node-taken', { clientRequest: opensslRequest(key) }],
      ['bad-message', { claims: claiming(Array(257).fill(SOURCE)) }],
      ['attestor-off', { attestor: 'host-key' }],
    ]
    const before = snapshot(desk.dir)
    for (const [code, fields] of cases) await refused(desk.enroll('a', { token }, fields), code)
    expect(desk.logs.map(({ code }) => code)).toEqual(cases.map(([code]) => code))
    expect(snapshot(desk.dir)).toEqual(before)
    for (const body of [null, [], { payload: '{', evidence: {} }])
      await refused(desk.call('enroll', body), 'bad-message')

    mkdirSync(join(desk.dir, 'state/ledger.jsonl'))
    await refused(desk.enroll('a', { token }), 'write-failed')
    rmdirSync(join(desk.dir, 'state/ledger.jsonl'))
    expect(sansOf(await desk.enroll('a', { token }, { request: asking('subjectAltName=DNS:a') }))).toEqual(['a'])
  })
})

describe('names', () => {
  test('a claim gets in only if it is seen, allowed or admitted, and is no other node’s', async () => {
    const desk = await fresh({ allowCidrs: ['10.1.0.0/16'] })
    await desk.folder().setSetting('sans', { admit: ['203.0.113.0/24'] })
    await desk.token('b', { target: '10.1.0.2' })
    const claims = claiming([SOURCE, '10.1.0.1', '10.1.0.2', '203.0.113.1', '198.51.100.1', 'b', '*.example.com'])
    const grant = await desk.join('a', { claims })
    expect(sansOf(grant)).toEqual(['a', SOURCE, '10.1.0.1', '203.0.113.1'])
    expect(grant.leftOut.map(({ name }) => name)).toEqual(['10.1.0.2', '198.51.100.1'])
    expect(desk.folder().state.get('a').address).toBe(SOURCE)
    await desk.join('c', { source: '192.0.2.99' })
    expect(desk.folder().state.get('c').address).toBeUndefined()
  })

  test('of nodes that claim one address at once, one gets it', async () => {
    const desk = await fresh()
    const tokens = []
    for (const name of 'abcde') tokens.push([name, await desk.token(name)])
    const grants = await Promise.all(
      tokens.map(([name, token]) => desk.enroll(name, { token }, { claims: claiming([SOURCE]) })),
    )
    expect(grants.filter((grant) => sansOf(grant).includes(SOURCE))).toHaveLength(1)
  })

  test('an address passes to another node once its holder has renewed without it', async () => {
    const desk = await fresh()
    const at = (source) => ({ source, claims: claiming([source], [source]) })
    const a = await desk.join('a', at(SOURCE))
    const token = await desk.token('b')
    await expect(desk.enroll('b', { token }, at(SOURCE))).rejects.toMatchObject({
      hint: expect.stringContaining('certlet node remove a'),
    })
    expect((await desk.check(a, at('192.0.2.11'))).due).toContain('lacks 192.0.2.11')
    const renewed = await desk.renew(a, at('192.0.2.11'))
    await refused(desk.enroll('b', { token }, at(SOURCE)), 'dialled-name-withheld')
    expect((await desk.check(renewed, at('192.0.2.11'))).due).toBeUndefined()
    expect(sansOf(await desk.enroll('b', { token }, at(SOURCE)))).toEqual(['b', SOURCE])
  })

  test('a node that connects from each of its addresses in turn is not due', async () => {
    const desk = await fresh()
    const claims = claiming([SOURCE, '2001:db8::1'])
    const a = await desk.join('a', { claims })
    for (const source of ['2001:db8::1', SOURCE]) expect((await desk.check(a, { claims, source })).due).toBeUndefined()
  })

  test('an attested stranger is recorded, takes no name of another, and serves once, even after removal', async () => {
    const desk = await fresh()
    const apply = async (name, id, target) =>
      desk.enroll(name, { id, ...(target && { target }) }, { attestor: 'aws', challenge: await desk.challenge() })
    await refused(desk.enroll('a', { id: 'i-1', target: '10.0.0.1' }, { attestor: 'aws' }), 'bad-challenge')
    await refused(apply('a', 'i-1'), 'unknown-node')
    await Promise.all([apply('a', 'i-1', '10.0.0.1'), apply('b', 'i-2', '10.0.0.2')])
    expect(desk.folder().find('b')).toMatchObject({ target: '10.0.0.2', role: 'worker', managedBy: 'agent' })
    await refused(apply('c', 'i-3', '10.0.0.2'), 'name-taken')
    await forgetNodes({ folder: desk.folder() }, ['a'])
    await refused(apply('a', 'i-1', '10.0.0.1'), 'credential-used')
  })
})

describe('renewal', () => {
  test('the old key serves until the new one is confirmed, and then never', async () => {
    const desk = await fresh()
    const [a, b] = [await desk.join('a'), await desk.join('b')]
    await refused(desk.check({ ...b, name: 'a' }), 'not-enrolled')
    await refused(desk.renew(a, { request: makeRequest(a.key) }), 'key-reused')
    const renewed = await desk.renew(a)
    await desk.check(a, { failure: 'it was rolled back' })
    await desk.check(renewed, { holds: ['ab'] })
    await refused(desk.renew(a), 'not-enrolled')
    expect(desk.folder().state.get('a').enrollment).toMatchObject({ holds: ['ab'] })
  })

  test('a proof serves once, for its own route and payload', async () => {
    const desk = await fresh()
    const a = await desk.join('a')
    const body = await desk.signed('check', a, { request: opensslRequest(opensslKey()) })
    await refused(desk.call('renew', body), 'not-enrolled')
    await refused(desk.call('check', { ...body, payload: `${body.payload} ` }), 'not-enrolled')
    await desk.call('check', body)
    await refused(desk.call('check', body), 'bad-challenge')
    await refused((await openRoutes(desk.dir)).call('check', body), 'bad-challenge')
  })

  test('a known node passes to its agent at the first check, and can be taken back or removed', async () => {
    const desk = await fresh()
    await desk.token('a')
    await setManager(desk, undefined)
    const a = await desk.enroll('a', { token: await desk.token('a') })
    await desk.check(a, { failure: 'it was rolled back' })
    expect(desk.folder().find('a').managedBy).toBeUndefined()
    await desk.check(a)
    expect(desk.folder().find('a').managedBy).toBe('agent')
    await setManager(desk, 'certlet')
    await refused(desk.renew(a), 'not-managed-by-agent')
    await desk.folder().editNodes(() => [])
    await refused(desk.renew(a), 'not-enrolled')
    await desk.token('a')
    await refused(desk.renew(a), 'not-enrolled')
  })

  test('it is due at about half of its life, on a complaint, or on another CA; once expired it is refused', async () => {
    const desk = await fresh()
    const a = await desk.join('a')
    const { due, renewAfter } = await desk.check(a)
    expect(due).toBeUndefined()
    expect((await desk.check(a, { complaint: 'it serves another' })).due).toBe('it serves another')
    const certificate = desk.folder().state.get('a').enrollment.current
    expect(renewalReason(certificate, { fingerprint: 'other' })).toContain('another CA')
    later(163 * DAY)
    expect((await desk.check(a)).due).toBeUndefined()
    later(39 * DAY)
    expect(await desk.check(a)).toMatchObject({ due: expect.stringContaining('age'), renewAfter })
    later(164 * DAY)
    await refused(desk.renew(a), 'certificate-expired')
  })

  test('a slot is kept until the confirmation has settled, and across a restart', async () => {
    const options = { maxRenewals: 1, settleMs: 5 * MINUTE }
    const first = await fresh(options)
    const [a, b] = [await first.join('a'), await first.join('b')]
    const renewed = await first.renew(a)
    await refused(first.renew(b), 'renewals-busy')
    const desk = await openRoutes(first.dir, options)
    await expect(desk.renew(b)).rejects.toMatchObject({ status: 429, retryAfterMs: expect.any(Number) })
    await desk.check(renewed)
    await refused(desk.renew(b), 'renewals-busy')
    later(5 * MINUTE)
    await desk.renew(b)
    expect(readFileSync(join(desk.dir, 'state/ledger.jsonl'), 'utf8').match(/"node":"b"/g)).toHaveLength(2)
  })

  test('a node that fails again and again keeps its slot until the timeout, then gives way', () => {
    let now = 0
    const slots = new RenewalSlots(1, 0, () => now)
    for (; now < SLOT_TIMEOUT_MS; now += MINUTE) {
      slots.take('broken')
      expect(() => slots.take('b')).toThrow('turn of other nodes')
    }
    expect(() => slots.take('broken')).toThrow('turn of other nodes')
    slots.take('b')
    slots.settle('b')
    slots.take('broken')
    expect(slots.inUse).toBe(1)
  })

  test('a challenge lasts two minutes, and cannot be made younger', () => {
    let now = 0
    const challenges = new Challenges(() => now)
    const [one, other] = [challenges.make(), challenges.make()]
    now = 2 * MINUTE - 1
    challenges.redeem(one)
    now++
    expect(() => challenges.redeem(other)).toThrow('older than two minutes')
    expect(() => challenges.redeem(other.replace(/^0/, String(now)))).toThrow('not from this run')
  })
})
