import { X509Certificate } from 'node:crypto'
import { isIP } from 'node:net'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { DAY, HOUR, MINUTE, YEAR } from '../../../src/lib/duration.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { issueLeaf, makeCa, selfSigned } from '../../../src/lib/x509/issue.js'
import { generateKey, parsePrivateKey } from '../../../src/lib/x509/keys.js'
import { normalizeName } from '../../../src/lib/x509/names.js'
import { anyName, dnsName, seeded } from '../../support/arbitraries.js'
import {
  CA_EXTENSIONS,
  opensslCertificate,
  opensslKey,
  opensslText,
  opensslVerify,
  skubaCa,
} from '../../support/openssl.js'

const now = new Date(Math.floor(Date.now() / 1000) * 1000)
const [caKey, publicKey] = await Promise.all([generateKey('p256'), generateKey('p256')])
const ca = { key: caKey, certificate: makeCa(caKey, { now }) }
const issue = (order = {}, issuer = ca) =>
  issueLeaf(issuer, { nodeName: 'a', names: ['a'], publicKey, lifetimeMs: YEAR, now, ...order })
const adopt = ({ pem, key }) => ({ certificate: parseCertificates(pem)[0], key: parsePrivateKey(key) })

test('a CA is kubelet-ca for ten years, with room for a cross-certificate', () => {
  expect(opensslText(ca.certificate.pem)).toMatch(/Subject: CN ?= ?kubelet-ca\n.*critical\s+CA:TRUE, pathlen:1/s)
  expect(Date.parse(new X509Certificate(ca.certificate.pem).validTo) - now.getTime()).toBe(10 * YEAR)
})

test('a leaf is for server authentication only', () => {
  const leaf = new X509Certificate(issue().pem)
  expect(leaf.keyUsage).toEqual(['1.3.6.1.5.5.7.3.1'])
  expect(leaf.ca).toBe(false)
  expect(leaf.checkPrivateKey(publicKey)).toBe(true)
})

test.each([
  ['Worker-01', 'system:node:worker-01', 'DNS:worker-01'],
  ['192.0.2.7', 'system:node:192.0.2.7', 'IP Address:192.0.2.7'],
])('the node %s is named in the subject and the SANs', (name, commonName, san) => {
  const leaf = new X509Certificate(issue({ nodeName: name, names: [name] }).pem)
  expect(leaf.subject).toBe(`O=system:nodes\nCN=${commonName}`)
  expect(leaf.subjectAltName).toBe(san)
})

test.each(['n'.repeat(63), `${'n'.repeat(49)}.`.repeat(4).replace(/\.$/, 'x')])(
  'a long name stays whole in the SANs',
  (name) => {
    const leaf = issue({ nodeName: name, names: [name] })
    expect(opensslVerify(leaf.pem, ca.certificate.pem, { name })).toBe('OK')
    expect(new X509Certificate(leaf.pem).subject).toMatch(/\nCN=system:node:.{52}$/)
    expect(issue({ nodeName: `${name.slice(0, -1)}y` }).subject).not.toBe(leaf.subject)
  },
)

test.each([
  [YEAR, HOUR, YEAR],
  [10 * MINUTE, MINUTE, 10 * MINUTE],
  [50 * YEAR, HOUR, 10 * YEAR],
])('a lifetime of %i ms is backdated, and ends with the CA at the latest', (lifetimeMs, before, after) => {
  const { validFrom, validTo } = new X509Certificate(issue({ lifetimeMs }).pem)
  expect([now - Date.parse(validFrom), Date.parse(validTo) - now]).toEqual([before, after])
})

test.each(['2049-12-31T23:59:59Z', '2050-01-01T00:00:00Z'])('%s is encoded as strict parsers want', (end) => {
  const start = new Date(Date.parse(end) - DAY)
  const old = { key: caKey, certificate: makeCa(caKey, { now: start }) }
  const leaf = issue({ now: start, lifetimeMs: DAY }, old)
  expect(opensslVerify(leaf.pem, old.certificate.pem, { at: start })).toBe('OK')
  expect(leaf.notAfter).toEqual(new Date(end))
  expect(leaf.der.includes(end < '2050' ? '\x17\x0d491231235959Z' : '\x18\x0f20500101000000Z')).toBe(true)
})

test('nothing is issued by an expired CA, for no name, or for a bad one', () => {
  expect(() => issue({ now: new Date(now.getTime() + 11 * YEAR) })).toThrow('the CA expired')
  expect(() => issue({ names: [] })).toThrow('at least one name')
  expect(() => issue({ names: ['a, DNS:b'] })).toThrow('not a valid SAN')
})

test.each(['p256', 'p384', 'rsa2048'])('%s serves for a CA and for a leaf', async (type) => {
  const key = await generateKey(type)
  const certificate = makeCa(key)
  const leaf = issue({ publicKey: key }, { key, certificate })
  expect(opensslVerify(leaf.pem, certificate.pem)).toBe('OK')
  expect(opensslText(leaf.pem).includes('Key Encipherment')).toBe(type === 'rsa2048')
})

test.each(['p521', 'ed25519'])('an adopted %s CA signs under its own name and key identifier', (type) => {
  const extensions = [...CA_EXTENSIONS, 'subjectKeyIdentifier=01:02:03', 'authorityKeyIdentifier=none']
  const made = opensslCertificate({ subject: '/C=DE/O=Example/CN=ca', key: opensslKey(type), extensions })
  expect(opensslVerify(issue({}, adopt(made)).pem, made.pem)).toBe('OK')
})

test('under a CA with no key identifier, strict checking faults the CA alone', () => {
  const made = skubaCa()
  const leaf = issue({}, adopt(made))
  expect(opensslVerify(leaf.pem, made.pem, { strict: false })).toBe('OK')
  expect(opensslVerify(leaf.pem, made.pem)).toMatch(/at 1 depth lookup: Missing Subject Key Identifier/)
  expect(opensslVerify(leaf.pem, made.pem)).not.toMatch(/at 0 depth/)
  expect(leaf.der.includes('\x13\x0akubelet-ca')).toBe(true)
})

test('a self-signed certificate is trusted by nothing but itself', () => {
  const { pem } = selfSigned(publicKey, ['a', '127.0.0.1'])
  expect(opensslVerify(pem, ca.certificate.pem)).toMatch(/self.signed/)
  expect(opensslVerify(pem, pem, { name: '127.0.0.1' })).toBe('OK')
})

test('any names and lifetime give a certificate that OpenSSL reads as certlet does', () => {
  const serials = new Set()
  const lifetimes = fc.integer({ min: DAY, max: 9 * YEAR })
  const property = fc.property(
    dnsName,
    fc.array(anyName, { minLength: 1 }),
    lifetimes,
    (nodeName, names, lifetimeMs) => {
      const leaf = issue({ nodeName, names, lifetimeMs })
      const judged = new X509Certificate(leaf.der)
      expect(opensslVerify(leaf.pem, ca.certificate.pem)).toBe('OK')
      for (const name of names) expect(isIP(name) ? judged.checkIP(name) : judged.checkHost(name)).toBeDefined()
      expect(leaf.sans).toEqual([...new Set(names.map(normalizeName))])
      expect(judged.subjectAltName.split(', ')).toHaveLength(leaf.sans.length)
      expect(leaf.notAfter).toEqual(new Date(judged.validTo))
      expect(judged.serialNumber).toMatch(/^[4-7][0-9A-F]{31}$/)
      serials.add(leaf.serial)
    },
  )
  fc.assert(property, seeded(40))
  expect(serials.size).toBe(40)
})
