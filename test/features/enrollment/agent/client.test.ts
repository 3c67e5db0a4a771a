import { createHash, X509Certificate } from 'node:crypto'
import { describe, expect, test, vi } from 'vitest'
import { EnrollmentClient, parseServer } from '../../../../src/features/enrollment/agent/client.js'
import { parsePin, serviceProblem, withServiceBundle } from '../../../../src/features/enrollment/agent/trust.js'
import { checkAnswer } from '../../../../src/features/enrollment/protocol.js'
import { parseCertificates } from '../../../../src/lib/x509/certificate.js'
import { IDENTITY, newCa, serverPair, standInService } from './stand-in-service.js'

const [ca, other, corporate] = [newCa(), newCa(), newCa('corporate')]
const HERE = 'IP:127.0.0.1'
const genuine = serverPair(ca, `${HERE},${IDENTITY}`)
const nodes = serverPair(ca, HERE, '/O=system:nodes/CN=system:node:a')
const impostor = serverPair(other, `${HERE},${IDENTITY}`)
const bought = serverPair(corporate, HERE)

const spki = new X509Certificate(ca.pem).publicKey.export({ format: 'der', type: 'spki' })
const pin = `sha256:${createHash('sha256').update(spki).digest('hex')}`
const trusting = (some) => ({ cas: '', pins: [], tlsCas: '', ...some })
const [byFile, byPin] = [trusting({ cas: ca.pem }), trusting({ pins: [pin] })]
const byTlsCa = trusting({ tlsCas: corporate.pem })

const greeting = { body: { challenge: 'c', keyType: 'p256', bundle: ca.pem } }
const client = ({ url }, trust = byFile, patience = {}) =>
  new EnrollmentClient(url, trust, 'direct', { timeoutMs: 60_000, waitMs: 0, progress: { warn() {} }, ...patience })

describe('trust', () => {
  test.each([
    ['a CA file', byFile, genuine, ''],
    ['the second of two CAs', trusting({ cas: other.pem + ca.pem }), genuine, ca.pem],
    ['a pin', byPin, genuine, other.pem + ca.pem],
    ['a CA from elsewhere', byTlsCa, bought, ''],
  ])('%s admits the service', async (_, trust, pair, appended) => {
    const service = await standInService(pair, appended, () => greeting)
    expect(await client(service, trust).getChallenge()).toEqual(greeting.body)
    expect(service.received).toBeGreaterThan(0)
  })

  test.each([
    ["a node's certificate for the same address", byFile, nodes, ca.pem, /is a kubelet's/],
    ['the same, by pin', byPin, nodes, ca.pem, /is a kubelet's/],
    ['the same, by --tls-ca-file', trusting({ tlsCas: ca.pem }), nodes, '', /is a kubelet's/],
    ['a certificate without the identity', byFile, serverPair(ca, HERE), '', /lacks the name urn:/],
    ["one that a node's key signed", byFile, serverPair(nodes, `${HERE},${IDENTITY}`), nodes.pem, /is not a CA/],
    ['another CA of the same name', byFile, impostor, other.pem, /no valid signature/],
    ['a pinned CA that is merely appended', byPin, impostor, other.pem + ca.pem, /no valid signature/],
    ['a CA that is not pinned', byPin, impostor, other.pem, /matches a pin/],
    ['another host', byFile, serverPair(ca, `IP:127.0.0.2,${IDENTITY}`), '', /not for 127.0.0.1/],
    ['another host, by --tls-ca-file', byTlsCa, serverPair(corporate, 'DNS:a.test'), '', /not for 127.0.0.1/],
    ['another CA, by --tls-ca-file', byTlsCa, genuine, ca.pem, /not a trusted CA/],
  ])('%s is sent nothing', async (_, trust, pair, appended, message) => {
    vi.stubEnv('NODE_TLS_REJECT_UNAUTHORIZED', '0')
    const service = await standInService(pair, appended, () => greeting)
    const greeted = client(service, trust, { waitMs: 600_000 }).getChallenge()
    await expect(greeted).rejects.toMatchObject({ code: 'untrusted-service', message: expect.stringMatching(message) })
    await service.stop()
    expect(service.received).toBe(0)
  })

  test('a host name is matched against the SANs, and dates count', () => {
    const chain = parseCertificates(serverPair(ca, `DNS:*.ca.test,${IDENTITY}`, '/CN=named.test').pem)
    const problem = (host, now = new Date()) => serviceProblem(chain, host, byFile, now)
    expect(problem('one.ca.test')).toBeUndefined()
    expect(problem('named.test')).toMatch(/not for named.test/)
    expect(problem('one.ca.test', new Date('2200-01-01'))).toMatch(/expired/)
  })

  test('a bundle replaces CAs and pins, and adds nothing to a trust from elsewhere', () => {
    const bundle = parseCertificates(other.pem)
    expect(withServiceBundle({ ...byFile, pins: [pin] }, bundle)).toEqual(trusting({ cas: other.pem }))
    expect(withServiceBundle(byTlsCa, bundle)).toEqual(byTlsCa)
  })

  test('only plain https URLs and whole pins are taken', () => {
    expect(parseServer(' https://CA.test:8443/ ')).toBe('https://ca.test:8443')
    for (const url of ['http://ca.test', 'ca.test:8443', 'https://a:secret@ca.test', '']) {
      expect(() => parseServer(url)).toThrow('--server is not a plain https URL')
    }
    expect(parsePin(pin.toUpperCase())).toBe(pin)
    expect(() => parsePin(pin.slice(0, -1))).toThrow('is not a pin')
  })
})

describe('answers', () => {
  const error = (code, message = 'no') => ({ error: { code, message, hint: 'h' } })

  test.each([
    ['bad-answer', { body: '<html>' }],
    ['bad-answer', { body: { ...greeting.body, keyType: 'p256; reboot' } }],
    ['bad-answer', { body: { ...greeting.body, bundle: 'x'.repeat(300_000) } }],
    ['service-error', { status: 307, headers: { location: '/elsewhere' }, body: '' }],
    ['no-entry', { status: 403, body: error('no-entry') }],
  ])('%s is not tried again (%#)', async (code, answer) => {
    const service = await standInService(genuine, '', () => answer)
    await expect(client(service, byFile, { waitMs: 600_000 }).getChallenge()).rejects.toMatchObject({ code })
    expect(service.paths).toHaveLength(1)
  })

  test('a refusal cannot drive the terminal', async () => {
    const service = await standInService(genuine, '', () => ({ status: 403, body: error('no', '\x1b[2J\n') }))
    await expect(client(service).getChallenge()).rejects.toThrow('the service says: \\x1b[2J\\x0a')
  })

  test('it waits for a service that is not up, and gives up in the end', async () => {
    const service = await standInService(genuine, '', () => greeting)
    await service.stop()
    await expect(client(service, byFile, { waitMs: 50 }).getChallenge()).rejects.toMatchObject({
      code: 'service-unreachable',
    })
    const warn = vi.fn().mockImplementationOnce(service.start)
    expect(await client(service, byFile, { waitMs: 100_000, progress: { warn } }).getChallenge()).toEqual(greeting.body)
    expect(warn).toHaveBeenCalledWith(expect.stringContaining('ECONNREFUSED'))
  })

  test('it waits while the service is busy, and answers a new challenge each time', async () => {
    const fine = { renewAfter: '', bundle: '', formerCas: [], controlPlane: false }
    const answers = [{ status: 429, body: error('renewals-busy') }, { status: 503, body: '' }, { body: fine }]
    const answered = []
    const service = await standInService(genuine, '', (path, { payload }) => {
      if (path === '/v1/challenge') return { body: { ...greeting.body, challenge: `c${answered.length}` } }
      answered.push(JSON.parse(payload).challenge)
      return answers.shift()
    })
    expect(await client(service, byFile, { waitMs: 100_000 }).send('check', {}, async () => ({}), checkAnswer)).toEqual(
      fine,
    )
    expect(answered).toEqual(['c0', 'c1', 'c2'])
  })
})
