import { createPrivateKey } from 'node:crypto'
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { describe, expect, test } from 'vitest'
import { ControlPlaneAuthority } from '../../../src/features/cluster-certs/issue/authority.js'
import { requireEarlierLogin } from '../../../src/features/cluster-certs/issue/earlier-key.js'
import { discardReplacements } from '../../../src/features/cluster-certs/issue/new-keys.js'
import { draftReplacements, issueReplacements } from '../../../src/features/cluster-certs/issue/replacements.js'
import { requireClaim } from '../../../src/features/cluster-certs/renew/claim.js'
import { DAY, HOUR, YEAR } from '../../../src/lib/duration.js'
import { parseCertificates, toPem } from '../../../src/lib/x509/certificate.js'
import { clientContents } from '../../../src/lib/x509/contents.js'
import { CA_EXTENSIONS, openssl, opensslCertificate, opensslKey, opensslVerify } from '../../support/openssl.js'
import { folderNode, makeCa, makeClient, PKI } from './issue-fixtures.js'

const ca = makeCa()
const otherCa = makeCa()
const [caCertificate] = parseCertificates(ca.pem)
const SANS =
  'DNS:kubernetes,DNS:Mixed.Example,DNS:*.example.com,IP:10.96.0.1,IP:::1,email:a@example.com,URI:spiffe://a/b'
const apiserver = opensslCertificate({
  subject: '/C=DE/OU=ops/CN=kube-apiserver',
  issuer: ca,
  extensions: [
    `subjectAltName=${SANS}`,
    'keyUsage=critical,digitalSignature,keyEncipherment',
    'extendedKeyUsage=serverAuth,clientAuth',
  ],
})
const admin = makeClient(ca, '/O=kubeadm:cluster-admins/CN=kubernetes-admin', { key: opensslKey('p384') })
const login = makeClient(ca, '/O=system:nodes/CN=system:node:w1', { days: -1 })

const controlPlane = (options = {}) =>
  folderNode('cp1', { ca, caKey: ca.key, leaves: { apiserver, 'admin.conf': admin }, ...options })
const worker = (pair = login, options = {}) => folderNode('w1', { ca, leaves: { 'kubelet.conf': pair }, ...options })

async function issue(host, members = [host], { order = {}, ...options } = {}) {
  const orders = host.pki.leaves.map((leaf) => ({ leaf, lifetimeMs: YEAR, ...order }))
  const authority = new ControlPlaneAuthority(members)
  const { nodeName, targets } = { nodeName: 'w1', targets: [], ...options }
  const drafts = draftReplacements(host.pki, orders, { authority, targets }, nodeName)
  return issueReplacements(host.node, host.pki, drafts, authority)
}

const describeLeaf = (pem) =>
  openssl('x509 -noout -in pem -subject -nameopt show_type -ext keyUsage,extendedKeyUsage,subjectAltName', { pem })
    .split('\n')
    .sort()
const sansOf = ({ pem }) => openssl('x509 -noout -in pem -ext subjectAltName', { pem }).split('\n')[1].trim()
const verifyClient = ({ pem }, issuer = ca) =>
  openssl('verify -x509_strict -purpose sslclient -CAfile ca pem', { ca: issuer.pem, pem })
const hasNewKeys = ({ root }) => existsSync(`${root}${PKI}/certlet`)

test('a CA that only a later control plane lists vouches for no login', async () => {
  const later = await controlPlane({ ca: { pem: ca.pem + otherCa.pem } })
  const host = await worker(makeClient(otherCa, '/O=system:nodes/CN=system:node:w1'))
  const renewal = { authority: new ControlPlaneAuthority([await controlPlane(), later]), targets: [] }
  await expect(requireClaim(host.node, host.pki, { nodeName: 'w1' }, renewal)).rejects.toMatchObject({
    code: 'not-that-node',
  })
})

describe("a control plane's certificates", () => {
  test('keep subject, names, usages and key type, with new keys that stay on the node', async () => {
    const host = await controlPlane()
    const replacements = await issue(host)
    expect(host.scripts.count).toBe(2)
    expect(host.scripts.printed).not.toContain('PRIVATE')
    expect(opensslVerify(toPem(replacements[0].chain), ca.pem, { name: 'a.example.com' })).toBe('OK')
    expect(verifyClient(replacements[1].chain[0])).toContain('OK')
    for (const { leaf, chain, keyPath } of replacements) {
      const [earlier, renewed] = [leaf.chain[0], chain[0]]
      expect(describeLeaf(renewed.pem)).toEqual(describeLeaf(earlier.pem))
      expect(renewed.publicKey.asymmetricKeyDetails).toEqual(earlier.publicKey.asymmetricKeyDetails)
      expect(renewed.publicKey.equals(earlier.publicKey)).toBe(false)
      const key = readFileSync(host.root + keyPath)
      expect(openssl('pkey -in key -pubout', { key })).toBe(renewed.publicKey.export({ type: 'spki', format: 'pem' }))
      expect(statSync(host.root + keyPath).mode & 0o077).toBe(0)
      expect(statSync(dirname(host.root + keyPath)).mode & 0o077).toBe(0)
    }
    await discardReplacements(host.node, replacements)
    expect(hasNewKeys(host)).toBe(false)
  })

  test('a change of names leaves every other SAN as it was written', async () => {
    const host = await controlPlane({ leaves: { apiserver } })
    const names = ['kubernetes', 'mixed.example', '10.96.0.1', '::1', 'new.example', '2001:db8::1']
    const [{ chain }] = await issue(host, [host], { order: { names } })
    expect(sansOf(chain[0])).toBe(
      'DNS:kubernetes, DNS:Mixed.Example, IP Address:10.96.0.1, IP Address:0:0:0:0:0:0:0:1, email:a@example.com, ' +
        'URI:spiffe://a/b, DNS:new.example, IP Address:2001:DB8:0:0:0:0:0:1',
    )
  })

  test('a name that the CA forbids is refused', async () => {
    const constrained = makeCa({ key: ca.key, extensions: [...CA_EXTENSIONS, 'nameConstraints=excluded;DNS:lan'] })
    const host = await controlPlane({ ca: constrained })
    await expect(issue(host, [host], { order: { names: ['a.lan'] } })).rejects.toThrow('forbid a.lan')
  })

  test('an RSA intermediate signs, stays in the chain, and is not outlived', async () => {
    const issuer = makeCa({ subject: '/CN=middle', issuer: ca, days: 10, key: opensslKey('rsa2048') })
    const leaf = makeClient(issuer, '/CN=front-proxy-client')
    const leaves = { 'front-proxy-client': { ...leaf, pem: leaf.pem + issuer.pem } }
    const [{ chain }] = await issue(await controlPlane({ ca: issuer, caKey: issuer.key, leaves }))
    expect(openssl('verify -CAfile ca -untrusted all all', { ca: ca.pem, all: toPem(chain) })).toContain('OK')
    expect(chain[0].notAfter).toEqual(chain[1].notAfter)
  })

  test('leaves that share their files get one pair, and a second call deletes only the unused keys', async () => {
    const host = await controlPlane({ leaves: { 'etcd-server': apiserver } })
    host.pki.leaves.push({ ...host.pki.leaves[0], name: 'etcd-peer' })
    host.write(`${PKI}/certlet/new-1/left.key`, '')
    host.write(`${PKI}/certlet/previous/kept.key`, '')
    const replacements = await issue(host)
    expect(replacements).toHaveLength(1)
    expect(readdirSync(`${host.root}${PKI}/certlet`)).toEqual([replacements[0].keyPath.split('/').at(-2), 'previous'])
  })

  test('another control plane signs only for a node that holds the earlier keys', async () => {
    const signer = await controlPlane()
    const honest = await controlPlane({ caKey: undefined })
    expect(await issue(honest, [honest, signer])).toHaveLength(2)
    const leaves = { apiserver, 'admin.conf': { ...admin, key: apiserver.key } }
    const lacking = await controlPlane({ caKey: undefined, leaves })
    await expect(issue(lacking, [lacking, signer])).rejects.toThrow(/earlier key of admin.conf, so/)
    expect(hasNewKeys(lacking)).toBe(false)
  })

  test('a node whose own CA key gives a wrong signature gets none from another, and keeps no key', async () => {
    const [host, signer] = [await controlPlane({ caKey: otherCa.key }), await controlPlane()]
    await expect(issue(host, [host, signer])).rejects.toThrow(`${PKI}/ca.key on cp1 gave no valid signature`)
    expect(signer.scripts.count).toBe(0)
    expect(hasNewKeys(host)).toBe(false)
  })

  test('a folder that cannot be written is named', async () => {
    const host = await controlPlane()
    host.write(`${PKI}/certlet`, '')
    await expect(issue(host)).rejects.toThrow(`cannot write in ${PKI}/certlet`)
  })

  const expiredCa = makeCa({ days: -1, key: ca.key })
  const sharedKey = { storage: { kind: 'files', certificatePath: '/a.crt', keyPath: `${PKI}/apiserver.key` } }
  const tokenFlags = new Map([['service-account-key-file', `${PKI}/apiserver.key`]])
  test.each(
    [
      ['external-ca', /^apiserver, admin.conf cannot be signed: no control plane/, { caKey: undefined }],
      ['ca-key-mismatch', /ca.key is not the key of the CA in .*ca.crt/, {}, (pki) => (pki.cas[0].key.matches = false)],
      ['ca-expired', /"CN=kubernetes" expired on/, { ca: expiredCa }],
      ['not-signed-by-ca', /apiserver.crt is not signed/, { ca: otherCa }],
      ['no-openssl', /openssl is missing/, { facts: { hasOpenssl: false } }],
      ['clock-behind', /on cp1, .* 2h behind/, { facts: { clockSkewMs: -2 * HOUR } }],
      ['clock-ahead', /on cp1, .* 400d ahead/, { facts: { clockSkewMs: 400 * DAY } }],
      [
        'unrenewable',
        /apiserver.crt .* it is empty/,
        { leaves: { apiserver: { pem: '', key: '', fields: { problem: 'it is empty' } } } },
      ],
      [
        'unrenewable',
        /kubelet's login .* it is missing/,
        { leaves: { 'kubelet.conf': { pem: '', key: '', fields: { problem: 'it is missing' } } } },
      ],
      ['unrenewable', /a CA's own certificate/, { leaves: { 'etcd-peer': ca } }],
      ['shared-key', /also of etcd-peer/, { leaves: { apiserver, 'etcd-peer': { ...admin, fields: sharedKey } } }],
      ['shared-key', /also of service-account tokens/, {}, (pki) => pki.components.push({ flags: tokenFlags })],
      ['shared-key', /also of ca$/, {}, (pki) => (pki.leaves[0].storage.keyPath = pki.cas[0].key.path)],
    ].map(([code, message, options, edit]) => ({ code, message, options, edit })),
  )('$code is refused before any script runs: $message', async ({ code, message, options, edit }) => {
    const host = await controlPlane(options)
    edit?.(host.pki)
    await expect(issue(host)).rejects.toMatchObject({ code, message: expect.stringMatching(message) })
    expect(host.scripts.count).toBe(0)
  })
})

describe("a kubelet's login", () => {
  test('is made from the Node name alone, which is never shortened', async () => {
    const nodeName = `${'n'.repeat(60)}.example.com`
    const planted = opensslCertificate({
      subject: '/O=system:masters/CN=x',
      extensions: [...CA_EXTENSIONS, `subjectAltName=${SANS}`],
    })
    const [{ chain }] = await issue(await worker({ ...planted, pem: planted.pem + ca.pem }), [await controlPlane()], {
      nodeName,
    })
    expect(chain).toHaveLength(1)
    expect(verifyClient(chain[0])).toContain('OK')
    expect(describeLeaf(chain[0].pem).map((line) => line.trim())).toEqual([
      '',
      'Digital Signature',
      'TLS Web Client Authentication',
      'X509v3 Extended Key Usage:',
      'X509v3 Key Usage: critical',
      `subject=O=UTF8STRING:system:nodes, CN=UTF8STRING:system:node:${nodeName}`,
    ])
  })

  test.each([
    ['other-cluster', login, { ca: otherCa }, {}],
    ['not-that-node', login, {}, { nodeName: 'w10' }],
    ['unknown-node-name', login, {}, { nodeName: undefined }],
    ['clock-ahead', login, { facts: { clockSkewMs: YEAR } }, {}],
  ])('%s is refused', async (code, pair, nodeOptions, options) => {
    const [host, signer] = [await worker(pair, nodeOptions), await controlPlane()]
    await expect(issue(host, [signer], options)).rejects.toMatchObject({ code })
    expect([hasNewKeys(host), signer.scripts.count]).toEqual([false, 0])
  })

  test("an expired one shows who the host is, embedded or in the kubelet's own file", async () => {
    const { node, pki, write, scripts } = await worker()
    await requireEarlierLogin(node, pki, 'w1', [caCertificate])
    const path = write('/var/lib/kubelet/pki/my client.pem', login.pem + login.key)
    pki.leaves[0].storage = { kind: 'files', certificatePath: path, keyPath: path }
    await requireEarlierLogin(node, pki, 'w1', [caCertificate])
    expect(scripts.count).toBe(2)
    expect(scripts.printed).not.toContain('PRIVATE')
  })

  test.each([
    ['no kubelet', { pem: '', key: '' }],
    ['did not sign', makeClient(otherCa, '/O=system:nodes/CN=system:node:w1')],
    ['logs in as "CN=system:node:w1"', makeClient(ca, '/CN=system:node:w1')],
    ['logs in as "O=system:nodes, CN=system:node:w10"', makeClient(ca, '/O=system:nodes/CN=system:node:w10')],
    ['does not hold the key', { ...login, key: apiserver.key }],
  ])('a claim is refused: %s', async (reason, pair) => {
    const { node, pki } = await worker(pair)
    await expect(requireEarlierLogin(node, pki, 'w1', [caCertificate])).rejects.toThrow(reason)
  })
})

describe('signing', () => {
  const key = createPrivateKey(login.key)
  const sign = (authority, user) => authority.issue(caCertificate, clientContents({ user, groups: [] }, key), DAY)

  test('many requests share few scripts, one at a time, and each gets its own signature', async () => {
    const signer = await controlPlane()
    const authority = new ControlPlaneAuthority([signer])
    const users = Array.from({ length: 102 }, (_, index) => `user${index}`)
    const certificates = await Promise.all(users.map((user) => sign(authority, user)))
    expect(certificates.map(({ subject }) => subject)).toEqual(users.map((user) => `CN=${user}`))
    expect(verifyClient(certificates.at(-1))).toContain('OK')
    expect(signer.scripts).toMatchObject({ count: 2, mostAtOnce: 1 })
  })

  test('the next control plane signs when one is down or has a wrong key', async () => {
    const members = [await controlPlane(), await controlPlane({ caKey: otherCa.key })]
    members[0].scripts.isDown = true
    const authority = new ControlPlaneAuthority(members)
    await expect(sign(authority, 'a')).rejects.toThrow('cp1 is down')
    members.push(await controlPlane())
    expect(verifyClient(await sign(authority, 'a'))).toContain('OK')
    expect(members.map(({ scripts }) => scripts.count)).toEqual([0, 1, 1])
  })
})
