// What a real Vault will not do on demand. test/lab/fleet-tests/vault.test.ts has the real one.
import { createPrivateKey } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { createServer as createTlsServer } from 'node:https'
import { json } from 'node:stream/consumers'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { checkIssued } from '../../../src/core/authority/vault/check.js'
import { VaultClient } from '../../../src/core/authority/vault/client.js'
import { openVault } from '../../../src/core/authority/vault/engine.js'
import { readVaultAccess } from '../../../src/core/authority/vault/environment.js'
import { parseConfig } from '../../../src/core/folder/config/config-file.js'
import { DAY } from '../../../src/lib/duration.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { clusterPki } from '../../support/api-server.js'
import { CA_EXTENSIONS, opensslCertificate, opensslKey } from '../../support/openssl.js'

afterEach(() => vi.unstubAllEnvs())

/** `answer` gives the status, the body and the headers. */
async function standIn(answer) {
  const seen = []
  const server = createServer(async (request, response) => {
    const { url, headers, method } = request
    seen.push({ url, headers, body: method === 'POST' ? await json(request) : undefined })
    const [status, body = {}, sent] = answer(seen.at(-1))
    response.writeHead(status, sent).end(JSON.stringify(body))
  }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => void server.close())
  return { seen, server, address: new URL(`http://127.0.0.1:${server.address().port}`) }
}

const appRole = { mount: 'approle', roleId: 'role', secretId: 'secret-id' }

test("a standby's redirect is followed once, with the same path, body, token and namespace", async () => {
  const active = await standIn(() => [307, {}, { location: `${standby.address}` }])
  const standby = await standIn(() => [307, {}, { location: `${active.address}v1/sys/seal` }])
  const client = new VaultClient({ address: standby.address, login: 'token', namespace: 'team/a' })
  expect((await client.call('pki/sign/a', { csr: 'x' })).status).toBe(307)
  const headers = { 'x-vault-token': 'token', 'x-vault-namespace': 'team/a' }
  for (const { seen } of [active, standby])
    expect(seen).toMatchObject([{ url: '/v1/pki/sign/a', body: { csr: 'x' }, headers }])
})

test('a redirect to anything but HTTPS or loopback is not followed', async () => {
  const other = await standIn(() => [200])
  const { address } = await standIn(() => [307, {}, { location: `ftp://${other.address.host}/` }])
  await expect(new VaultClient({ address, login: 'token' }).call('a')).rejects.toMatchObject({ code: 'vault-address' })
  expect(other.seen).toEqual([])
})

test('requests whose token has expired share one new login', async () => {
  let logins = 0
  const { address } = await standIn(({ url, headers }) => {
    if (url === '/v1/auth/approle/login') return [200, { auth: { client_token: `token-${++logins}` } }]
    return [headers['x-vault-token'] === 'token-1' ? 403 : 200]
  })
  const client = new VaultClient({ address, login: appRole })
  const answers = await Promise.all(Array.from({ length: 8 }, () => client.call('a', {})))
  expect([logins, new Set(answers.map(({ status }) => status))]).toEqual([2, new Set([200])])
})

test('wrong credentials are sent once, and never shown', async () => {
  const { address, seen } = await standIn(({ body }) => [400, { errors: [`invalid ${body.secret_id}\u001b[2J`] }])
  const client = new VaultClient({ address, login: appRole })
  for (const path of ['a', 'b'])
    await expect(client.call(path)).rejects.toThrow(/login at auth\/approle: invalid …\\x1b/)
  expect(seen).toHaveLength(1)
})

const LOGGED_IN = [200, { auth: { client_token: 'token' } }]

test.each([500, 502, 503, 504, 429, 412])('one %i at a login is not noticed', async (status) => {
  const { address, seen } = await standIn(() => (seen.length === 1 ? [status] : LOGGED_IN))
  expect((await new VaultClient({ address, login: appRole }).call('a')).status).toBe(200)
})

test.each([500, 502, 429, 404, 200])('a login that ended in %i with no token is made again', async (status) => {
  let answer = [status]
  const { address } = await standIn(() => answer)
  const client = new VaultClient({ address, login: appRole, retries: 1 })
  await expect(client.call('a')).rejects.toMatchObject({ code: 'vault-unreachable' })
  answer = LOGGED_IN
  expect((await client.call('a')).status).toBe(200)
})

function stubEnv(variables) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value)
}

const open = () => openVault({ mount: 'pki', role: 'a' }, { keyType: 'p256', certificateLifetimeMs: DAY }, () => [])

test.each([400, 401, 403])(
  'a login refused with %i is not repeated when a service opens Vault anew',
  async (status) => {
    const { address, seen } = await standIn(() => [status])
    stubEnv({ VAULT_ADDR: address.href, VAULT_TOKEN: '', VAULT_ROLE_ID: `role-${status}` })
    for (const _ of [1, 2]) await expect(open()).rejects.toMatchObject({ code: 'vault-login' })
    expect(seen).toHaveLength(1)
  },
)

test("a Vault Agent needs no token, and gets Vault's other variables; its failure is no missing role", async () => {
  const { address, seen } = await standIn(() => [502])
  const headers = { 'x-team': 'a' }
  stubEnv({ VAULT_AGENT_ADDR: address.href, VAULT_HEADERS: JSON.stringify(headers), VAULT_MAX_RETRIES: '0' })
  stubEnv({ VAULT_ADDR: '', VAULT_TOKEN: '', VAULT_ROLE_ID: '', HOME: import.meta.dirname })
  await expect(open()).rejects.toMatchObject({ code: 'vault-unreachable' })
  expect(seen).toMatchObject([{ headers }])
  expect(seen[0].headers).not.toHaveProperty('x-vault-token')
})

test('VAULT_DISABLE_REDIRECTS keeps the token from the active server', async () => {
  const active = await standIn(() => [200])
  const { address } = await standIn(() => [307, {}, { location: active.address.href }])
  stubEnv({ VAULT_ADDR: address.href, VAULT_TOKEN: 'token', VAULT_DISABLE_REDIRECTS: 'true' })
  await expect(open()).rejects.toMatchObject({ code: 'vault-address' })
  expect(active.seen).toEqual([])
})

test('a server that demands a client certificate is told from one that is down', async () => {
  const {
    ca,
    server: { pem, key },
  } = clusterPki()
  const server = createTlsServer({ cert: pem, key, ca: ca.pem, requestCert: true }).listen(0, '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => void server.close())
  const client = new VaultClient({
    address: new URL(`https://127.0.0.1:${server.address().port}`),
    ca: ca.pem,
    login: 'token',
  })
  await expect(client.call('a')).rejects.toMatchObject({ code: 'vault-client-certificate' })
})

test('a rate limit is waited out, and a dead connection is named', async () => {
  const { address, seen, server } = await standIn(() => [seen.length === 1 ? 429 : 200])
  const client = new VaultClient({ address, login: 'token' })
  expect((await client.call('a')).status).toBe(200)
  server.closeAllConnections()
  server.on('connection', (socket) => socket.destroy())
  await expect(client.call('a', {})).rejects.toMatchObject({ code: 'vault-unreachable' })
})

test.each([
  [{ VAULT_ADDR: '' }, 'VAULT_ADDR is not set'],
  [{ VAULT_ADDR: 'vault.example:8200' }, 'not an https:// address'],
  [{ VAULT_ADDR: 'http://127.0.0.1.example' }, 'unencrypted'],
  [{ VAULT_TOKEN: 'two\nlines' }, /^VAULT_TOKEN is not one word of plain ASCII$/],
  [{ VAULT_CACERT: import.meta.dirname }, 'cannot use VAULT_CACERT'],
  [{ VAULT_CAPATH: import.meta.dirname }, 'cannot use VAULT_CAPATH: it holds no certificate'],
  [{ VAULT_CLIENT_CERT: import.meta.filename }, 'VAULT_CLIENT_KEY is not set'],
  [{ VAULT_CLIENT_CERT: import.meta.filename, VAULT_CLIENT_KEY: 'a key' }, /^cannot read VAULT_CLIENT_KEY: ENOENT$/],
  [{ VAULT_CLIENT_CERT: import.meta.filename, VAULT_CLIENT_KEY: import.meta.filename }, 'damaged'],
  [{ VAULT_HEADERS: '{"X-Vault-Token": "a"}' }, /^VAULT_HEADERS is not a set of HTTP headers$/],
  [{ VAULT_CLIENT_TIMEOUT: 'long' }, 'VAULT_CLIENT_TIMEOUT'],
  [{ VAULT_MAX_RETRIES: '-1' }, 'VAULT_MAX_RETRIES'],
])('the environment %j is refused', (given, cause) => {
  stubEnv({ VAULT_ADDR: 'https://vault.example', VAULT_TOKEN: 'token', VAULT_CACERT: '', ...given })
  expect(readVaultAccess).toThrow(cause)
})

test.each(['mount: ../sys, role: a', 'mount: pki, role: a/../b', 'mount: pki, role: a, address: b'])(
  'certlet.yaml cannot send the token elsewhere with { %s }',
  (vault) =>
    expect(() => parseConfig('f', `version: 1\nsettings: { vault: { ${vault} } }`)).toThrow(/is not|unknown key/),
)

const [ca, otherCa] = [1, 2].map(() => opensslCertificate({ subject: '/CN=ca', extensions: CA_EXTENSIONS }))
const [key, NAMES, SERVER] = [opensslKey(), 'subjectAltName=DNS:a,IP:::1', 'extendedKeyUsage=serverAuth']

function check(changes) {
  const { pem } = opensslCertificate({ subject: '/CN=a', issuer: ca, key, extensions: [NAMES, SERVER], ...changes })
  const asked = {
    key: createPrivateKey(key),
    names: ['a', '::1'],
    lifetimeMs: 30 * DAY,
    bundle: parseCertificates(ca.pem),
  }
  checkIssued({ mount: 'pki', role: 'kubelet' }, parseCertificates(pem), asked)
}

test('a certificate that is as asked for is taken', () => expect(() => check({})).not.toThrow())

test.each([
  ["is not for the node's key", { key: opensslKey() }],
  ['is a CA', { extensions: [NAMES, SERVER, ...CA_EXTENSIONS] }],
  ['lacks ::1', { extensions: ['subjectAltName=DNS:a,DNS:b', SERVER] }],
  ['has names that were not asked for', { extensions: [`${NAMES},DNS:*.example`, SERVER] }],
  ['is not for server authentication alone', { extensions: [NAMES, `${SERVER},clientAuth`] }],
  ['is not for server authentication alone', { extensions: [NAMES] }],
  ['would be rejected', { issuer: otherCa }],
  ['lasts', { days: 3 }],
])('a certificate that %s is refused', (fault, changes) => expect(() => check(changes)).toThrow(fault))
