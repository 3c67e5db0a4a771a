import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { connect as connectPlain } from 'node:net'
import { join } from 'node:path'
import { connect } from 'node:tls'
import { Registry } from 'prom-client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { certificateFromFiles } from '../../../src/core/service/certificate.js'
import { Refusal } from '../../../src/core/service/http.js'
import { LIMITS, RateLimit } from '../../../src/core/service/limits.js'
import { jsonLog, rateLimitedLog } from '../../../src/core/service/log.js'
import { tokenFileAuthorizer } from '../../../src/core/service/metrics-token.js'
import { parseListen, serviceNames } from '../../../src/core/service/serve-flags.js'
import { startServer } from '../../../src/core/service/server.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { scratch } from '../../support/cli.js'
import { ask, verifiedCertificate } from '../../support/https.js'
import { opensslCertificate } from '../../support/openssl.js'

const selfSigned = (name) => opensslCertificate({ subject: `/CN=${name}`, extensions: ['subjectAltName=IP:127.0.0.1'] })
const own = selfSigned('first')
const eventually = (check) => vi.waitFor(check, { timeout: 60_000 })

async function started(options = {}) {
  const logs = []
  const service = await startServer({
    listen: { host: '127.0.0.1', port: 0 },
    certificate: async () => ({ key: own.key, cert: own.pem, leaf: parseCertificates(own.pem)[0] }),
    routes: { '/echo': async (call) => call },
    ready: () => undefined,
    metrics: new Registry(),
    config: () => ({}),
    authorize: async () => 'allowed',
    log: jsonLog((line) => logs.push(JSON.parse(line))),
    ...options,
  })
  onTestFinished(service.close)
  const url = `https://127.0.0.1:${service.port}`
  const call = (path, more) => ask(url + path, { ca: own.pem, ...more })
  const dial = () => connect({ host: '127.0.0.1', port: service.port, ca: own.pem })
  return { ...service, url, logs, call, dial }
}

/** All that a socket receives until the other side ends it. */
function heard(socket) {
  let said = ''
  socket.on('data', (chunk) => (said += chunk)).on('error', () => {})
  return new Promise((resolve) => socket.on('close', () => resolve(said)))
}

test("a route gets the body and the connection's address, whatever a header says", async () => {
  const { call } = await started()
  const { json } = await call('/echo?x', { body: { a: 'é' }, headers: { 'x-forwarded-for': '192.0.2.1' } })
  expect(json).toEqual({ body: { a: 'é' }, source: '127.0.0.1' })
})

test('a refusal is told in full, and any other failure only to the log', async () => {
  const routes = {
    '/busy': () => Promise.reject(new Refusal(429, 'busy', 'it is busy', 'Wait.', 1500)),
    '/broken': () => Promise.reject(new Error('/srv/private')),
  }
  const { call, logs } = await started({ routes })
  expect(await call('/busy', { body: {} })).toMatchObject({
    status: 429,
    headers: { 'retry-after': '2' },
    json: { error: { code: 'busy', message: 'it is busy', hint: 'Wait.' } },
  })
  const { status, text } = await call('/broken', { body: {} })
  expect([status, text.includes('private')]).toEqual([500, false])
  expect(logs).toMatchObject([{ event: 'request-failed', path: '/broken', message: '/srv/private' }])
})

test('a malformed request reaches no route, and its body no log', async () => {
  const route = vi.fn(async () => ({}))
  const { call, logs } = await started({ routes: { '/a': route } })
  const sized = (bytes) => JSON.stringify('x'.repeat(bytes - 2))
  const answers = await Promise.all([
    call('/a', { body: 'certlet1.secret' }),
    call('/a', { body: sized(LIMITS.bodyBytes + 1) }),
    call('/a', { body: sized(LIMITS.bodyBytes * 4), headers: { 'transfer-encoding': 'chunked' } }),
    call('/a', { body: '', headers: { 'content-length': 2 ** 30 } }),
    call('/a'),
    call('/constructor', { body: {} }),
    call('/healthz', { headers: { large: 'x'.repeat(17_000) } }),
  ])
  expect(answers.map(({ status }) => status)).toEqual([400, 413, 413, 413, 405, 404, 431])
  expect(route).not.toHaveBeenCalled()
  expect(logs.filter(({ event }) => event === 'request-refused')).toHaveLength(6)
  expect(JSON.stringify([logs, answers])).not.toContain('secret')
  expect((await call('/a', { body: sized(LIMITS.bodyBytes) })).status).toBe(200)
})

test('a client that stalls is cut off, at whichever step', async () => {
  const { port, dial } = await started({ limits: { handshakeMs: 300, headersMs: 300, requestMs: 400, idleMs: 100 } })
  const stalled = (words) => {
    const socket = dial()
    socket.write(words)
    return heard(socket)
  }
  const said = await Promise.all([
    heard(connectPlain(port, '127.0.0.1')),
    stalled(''),
    stalled('POST /echo HTTP/1.1\r\n'),
    stalled('POST /echo HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n{'),
  ])
  // On a busy machine an earlier limit may strike first.
  for (const words of said) expect(words).toMatch(/^(HTTP\/1.1 408|$)/)
  const idle = (await started({ limits: { idleMs: 100 } })).dial()
  idle.write('GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n')
  expect(await heard(idle)).toMatch(/^HTTP\/1.1 200/)
})

test('neither blank lines nor endless requests hold a connection, but a slow answer does', async () => {
  const waiting = []
  const routes = { '/slow': () => new Promise((resolve) => waiting.push(resolve)) }
  const { call, dial } = await started({ routes, limits: { headersMs: 600, idleMs: 100, requestsPerConnection: 3 } })
  // On a busy machine the headers may come too late, and are sent again.
  const slow = eventually(async () => expect((await call('/slow', { body: {} })).status).toBe(200))
  await eventually(() => expect(waiting).toHaveLength(1))
  const health = 'GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n'
  const chatter = async (words) => {
    const socket = dial()
    socket.write(health)
    const timer = setInterval(() => socket.write(words), 20)
    return heard(socket).finally(() => clearInterval(timer))
  }
  const [, endless] = await Promise.all([chatter('\r\n'), chatter(health)])
  expect(endless.split('200 OK').length - 1).toBeLessThanOrEqual(3)
  expect(waiting).toHaveLength(1)
  waiting[0]({})
  await slow
})

test.each([
  ['connections', 'too-many-connections'],
  ['connectionsPerSource', 'too-many-from-source'],
])('past the limit on %s one is dropped, until another ends', async (limit, reason) => {
  const { call, dial, logs } = await started({ limits: { [limit]: 2, headersMs: 60_000, requestMs: 60_000 } })
  const held = [dial(), dial()]
  await Promise.all(held.map((socket) => once(socket, 'secureConnect')))
  await expect(call('/healthz')).rejects.toThrow()
  expect(logs).toMatchObject([{ event: 'connection-dropped', reason, source: '127.0.0.1' }])
  for (const socket of held) socket.destroy()
  await eventually(() => call('/healthz'))
})

test('an address past its rate is told to wait, and may still ask for health', async () => {
  const socket = (await started({ limits: { ratePerSource: 0.2 } })).dial()
  const get = (path, more = '') => `GET ${path} HTTP/1.1\r\nhost: a\r\n${more}\r\n`
  // In one write, so that no time passes between them.
  socket.write(get('/configz').repeat(3) + get('/healthz', 'connection: close\r\n'))
  const said = await heard(socket)
  expect(said.match(/(?<=HTTP\/1.1 )\d+/g)).toEqual(['200', '200', '429', '200'])
  expect(said).toMatch(/retry-after: [1-5]\r.*"rate-limited"/s)
})

test('a rate limit refills, keeps keys apart, and remembers a busy key among any number of others', () => {
  const limit = new RateLimit(10, 2, 100)
  expect([0, 0, 0, 50, 100, 100].map((now) => limit.take('a', now))).toEqual([0, 0, 100, 50, 0, 100])
  for (let key = 0; key < 1000; key++) expect([limit.take(`${key}`, 100), limit.take('a', 100)]).toEqual([0, 100])
  expect(limit.size).toBeLessThanOrEqual(100)
})

test('/metrics and /configz follow the token file, and health is open', async () => {
  const [file, first, second] = [join(scratch(), 'token'), 'a'.repeat(32), 'b'.repeat(32)]
  writeFileSync(file, `\ufeff${first}\r\n`)
  const config = () => ({ vault: { secretId: 'hush', url: 'https://me:hush@example.com/' }, port: 1 })
  const { call } = await started({ authorize: tokenFileAuthorizer(file, () => {}), config, ready: () => 'no CA' })
  const statuses = (bearer) =>
    Promise.all(['/metrics', '/configz'].map(async (path) => (await call(path, { bearer })).status))
  expect([await statuses(), await statuses(second), await statuses(first)].join(' ')).toBe('401,401 401,401 200,200')
  writeFileSync(file, second)
  expect([await statuses(first), await statuses(second)].join(' ')).toBe('401,401 200,200')

  expect((await call('/healthz')).status).toBe(200)
  expect(await call('/readyz')).toMatchObject({ status: 503, text: expect.stringContaining('no CA') })
  const shown = await call('/configz', { bearer: second })
  expect([shown.json.port, shown.text.includes('hush')]).toEqual([1, false])
  const { text } = await call('/metrics', { bearer: second })
  expect(text).toContain('certlet_service_requests_total{path="/metrics",status="401"} 3')
  writeFileSync(file, '')
  expect(await statuses(second)).toEqual([403, 403])
  expect(() => tokenFileAuthorizer(file, () => {})).toThrow(/not one word/)
  expect(await tokenFileAuthorizer(undefined, () => {})(first, '/metrics')).toBe('forbidden')
})

test('a given certificate is swapped once both of its files agree', async () => {
  const [cert, key] = ['crt', 'key'].map((name) => join(scratch(), name))
  writeFileSync(cert, own.pem)
  writeFileSync(key, own.key)
  const { url, logs } = await started({ certificate: certificateFromFiles(cert, key) })
  const next = selfSigned('second')
  writeFileSync(cert, next.pem)
  await eventually(() => expect(logs).toMatchObject([{ event: 'certificate-kept', code: 'bad-tls' }]))
  expect((await verifiedCertificate(url, own.pem)).subject).toBe('CN=first')
  writeFileSync(key, next.key)
  expect((await eventually(() => verifiedCertificate(url, next.pem))).subject).toBe('CN=second')
})

test('a stop answers the request in flight, takes no other, and waits for no idle client', async () => {
  const waiting = []
  const routes = { '/slow': () => new Promise((resolve) => waiting.push(resolve)) }
  const { call, close, dial } = await started({ routes, limits: { headersMs: 600_000, requestMs: 600_000 } })
  const [slow, idle, probe] = [call('/slow', { body: {} }), dial(), dial()]
  const [idleEnd, probed] = [heard(idle), heard(probe)]
  await Promise.all([idle, probe].map((socket) => once(socket, 'secureConnect')))
  probe.write('GET /readyz HTTP/1.1\r\n')
  await call('/healthz')
  await eventually(() => expect(waiting).toHaveLength(1))
  const closed = close()
  probe.write('host: a\r\n\r\n')
  expect(await probed).toMatch(/^HTTP\/1.1 503.*it is stopping/s)
  waiting[0]({ done: true })
  expect((await slow).json).toEqual({ done: true })
  await Promise.all([closed, idleEnd])
})

test('foreign text stays on its line, and a flood of warnings is counted', () => {
  const lines = []
  const { log, flush } = rateLimitedLog(
    jsonLog((line) => lines.push(line)),
    { perSecond: 0.001, burst: 2 },
  )
  const name = 'a\n\u001b[2J\u009b\u2028\u202e\u{e0041}'
  for (let count = 0; count < 100; count++) log('warn', 'refused', { name, event: 'forged' })
  for (let count = 0; count < 3; count++) log('info', 'issued')
  flush()
  for (const line of lines) expect(line).toMatch(/^[ -~]*\n$/)
  const [refused, issued] = [{ event: 'refused', name }, { event: 'issued' }]
  const dropped = { event: 'lines-dropped', counts: { refused: 98 } }
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([refused, refused, issued, issued, issued, dropped])
})

test('--listen and --san', () => {
  expect(['[2001:DB8::1]:0', 'Host.Example:443', ':8443'].map(parseListen)).toEqual([
    { host: '2001:db8::1', port: 0 },
    { host: 'host.example', port: 443 },
    { host: '0.0.0.0', port: 8443 },
  ])
  for (const text of ['8443', '::1:8443', 'a:65536', 'https://a:1', 'a b:1'])
    expect(() => parseListen(text)).toThrow(/--listen/)
  expect(serviceNames(parseListen('[::]:1'), ['a,b', 'A'])).toEqual(['a', 'b'])
  expect(() => serviceNames(parseListen('0.0.0.0:1'))).toThrow(/no name/)
})
