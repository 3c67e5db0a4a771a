import { createPrivateKey, X509Certificate } from 'node:crypto'
import { closeSync, openSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest'
import { parse } from 'yaml'
import { defaultGrant, parseIdentity } from '../../../src/features/cluster-certs/kubeconfig/identity.js'
import { DAY, YEAR } from '../../../src/lib/duration.js'
import { startKubeadmCluster } from '../../support/kubeadm.js'
import { openssl } from '../../support/openssl.js'

const ADMINS = 'kubeadm:cluster-admins'

test.each([
  ['alice', ['dev', ' system:masters'], 'system:masters is refused'],
  [undefined, ['dev'], '--as-group needs --as'],
  [' ', [], 'is not a name'],
  ['a\nb', [], 'is not a name'],
  ['alice', [''], 'is not a name'],
])('--as %j --as-group %j is refused', (user, groups, message) => {
  expect(() => parseIdentity(user, groups)).toThrow(message)
})

const admin = (...groups) => ({ user: 'boss', groups, lifetimeMs: 90 * DAY })

test.each([
  [undefined, admin('own'), { ...admin('own'), needsBinding: false }],
  [undefined, admin('system:masters', 'own'), { ...admin(ADMINS, 'own'), needsBinding: true }],
  [undefined, undefined, { user: 'kubernetes-admin', groups: [ADMINS], lifetimeMs: YEAR, needsBinding: true }],
  [parseIdentity('al'), admin('own'), { user: 'al', groups: [], lifetimeMs: 30 * DAY, needsBinding: false }],
])('asked for %j, with an admin.conf of %j', (asked, current, expected) => {
  expect(defaultGrant(asked, current)).toEqual(expected)
})

describe('cluster kubeconfig', () => {
  let cluster: Awaited<ReturnType<typeof startKubeadmCluster>>
  beforeAll(async () => {
    cluster = await startKubeadmCluster()
  })
  afterEach(() => {
    cluster.cp.apiServer.intercept = () => undefined
  })
  afterAll(() => cluster.close())
  const line = () => `cluster kubeconfig ${cluster.named}`

  function loginIn(text) {
    const { user } = parse(text, { version: '1.1' }).users[0]
    const [pem, key] = ['certificate', 'key'].map((part) => atob(user[`client-${part}-data`]))
    return { pem, key, certificate: new X509Certificate(pem) }
  }

  test("writes the admin's to a private file, after a login through SSH", async () => {
    const { certlet, cp } = cluster
    const [logins, forwarded] = [[], []]
    cp.apiServer.intercept = ({ client }) => void logins.push(client)
    const { options } = cp.sshd
    const { forwardPort } = options
    options.forwardPort = (_, port) => forwarded.push(port) && port
    const file = join(certlet.dir, 'new')
    const descriptor = openSync(file, 'w', 0o644)
    const { exitCode } = await certlet.run(line(), {}, { stdout: descriptor })
    closeSync(descriptor)
    options.forwardPort = forwardPort
    expect(exitCode).toBe(0)
    const { pem, key, certificate } = loginIn(readFileSync(file, 'utf8'))
    const ca = readFileSync(cp.path('/etc/kubernetes/pki/ca.crt'), 'utf8')
    expect(openssl('verify -x509_strict -purpose sslclient -CAfile ca pem', { ca, pem })).toContain('OK')
    expect(certificate.subject).toBe(cp.leaf('admin.conf').subject)
    expect(Math.round((Date.parse(certificate.validTo) - Date.now()) / DAY)).toBe(365)
    expect(certificate.checkPrivateKey(createPrivateKey(key))).toBe(true)
    expect(logins.map((client) => new X509Certificate(client.raw ?? client).serialNumber)).toEqual([
      certificate.serialNumber,
    ])
    expect(forwarded).toContain(Number(new URL(cp.apiServer.url).port))
    expect(statSync(file).mode & 0o777).toBe(0o600)
  })

  test('gives a user its groups, and logs in directly where SSH forwards nothing', async () => {
    const { kubeconfig, user } = await cluster.certlet.ok(`${line()} --as no --as-group a --as-group b`)
    expect(user).toBe('no')
    expect(parse(kubeconfig, { version: '1.1' }).users[0].name).toBe('no')
    expect(loginIn(kubeconfig).certificate.subject).toBe('O=a\nO=b\nCN=no')
  })

  test('prints nothing if the login fails', async () => {
    cluster.cp.apiServer.intercept = () => [401, {}]
    const { exitCode, stdout, stderr } = await cluster.certlet.run(line())
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: '' })
    expect(stderr).toContain('could not log in')
    expect(stderr).not.toMatch(/PRIVATE|LS0t/)
  })

  test('says how to bind the group that replaces system:masters', async () => {
    const { certlet, cp } = cluster
    await cp.reissue('admin.conf', { group: 'system:masters' })
    cp.apiServer.intercept = ({ method }) => (method === 'POST' ? [201, { status: { allowed: false } }] : undefined)
    const { exitCode, stdout, stderr } = await certlet.run(line())
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: '' })
    expect(stderr).toContain(`create clusterrolebinding ${ADMINS}`)
  })
})
