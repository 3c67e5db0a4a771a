import { X509Certificate } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { certificateFromDer, matchesKey, parseCertificates, toPem } from '../../../src/lib/x509/certificate.js'
import { describeKey, parsePrivateKey } from '../../../src/lib/x509/keys.js'
import { trustProblem } from '../../../src/lib/x509/verify.js'
import { seeded } from '../../support/arbitraries.js'
import { openssl, opensslCertificate, skubaCa } from '../../support/openssl.js'

const ca = skubaCa()
const leaf = opensslCertificate({
  subject: '/O=x/CN=a',
  issuer: ca,
  extensions: ['subjectAltName=DNS:A.Example,IP:2001:db8::1,IP:192.0.2.1,DNS:*.b,email:a@example.com'],
})
const read = (made) => parseCertificates(made.pem)[0]

test('the fields are those that OpenSSL reads', () => {
  const judged = new X509Certificate(leaf.pem)
  expect(read(leaf)).toMatchObject({
    pem: leaf.pem,
    fingerprint: judged.fingerprint256.replaceAll(':', '').toLowerCase(),
    subject: 'O=x, CN=a',
    issuer: 'CN=kubelet-ca',
    notBefore: new Date(judged.validFrom),
    notAfter: new Date(judged.validTo),
    sans: ['a.example', '2001:db8::1', '192.0.2.1', '*.b'],
    isCa: false,
  })
  expect(read(ca)).toMatchObject({ isCa: true, pathLength: undefined, sans: [] })
})

test.each(['0', '1', '128', '0x0abc'])('the serial %s is printed as openssl prints it', (serial) => {
  const made = opensslCertificate({ subject: '/CN=a', issuer: ca, options: ['-set_serial', serial] })
  expect(`serial=${read(made).serial}\n`).toBe(openssl('x509 -noout -serial -in pem', { pem: made.pem }))
})

test('a name cannot pose as two, as an address, or as terminal controls', () => {
  const extensions = ['subjectAltName=@names', '[names]', 'DNS.1=a, DNS:b', 'DNS.2=192.0.2.1', 'DNS.3=c']
  const made = opensslCertificate({ subject: '/CN=\x1b[2J', extensions })
  expect(read(made)).toMatchObject({ sans: ['c'], subject: 'CN=\\x1b[2J' })
})

test('a bundle is read in order, whatever stands around its blocks', () => {
  const text = `a note\n${leaf.pem}${leaf.key}${ca.pem}`.replaceAll('\n', ' \r\n  ')
  expect(toPem(parseCertificates(text))).toBe(leaf.pem + ca.pem)
  expect(parseCertificates(leaf.key)).toEqual([])
})

test.each([
  ['cut short', ca.pem + leaf.pem.slice(0, 200)],
  ['cut short before another', leaf.pem.slice(0, 200) + ca.pem],
  ['short of a line', leaf.pem.split('\n').toSpliced(3, 1).join('\n')],
  ['not base64', leaf.pem.replace('\n', '\n!')],
  ['too large', leaf.pem.replace('\n', `\n${'A'.repeat(100_000)}`)],
])('a block that is %s is an error', (_, text) => {
  expect(() => parseCertificates(text)).toThrow(expect.objectContaining({ code: 'bad-certificate' }))
})

test('a key matches its own certificate only', () => {
  const keys = [ca, leaf].map(({ key }) => parsePrivateKey(key))
  expect(keys.map(describeKey)).toEqual(['RSA 2048', 'ECDSA P-256'])
  expect(keys.map((key) => matchesKey(read(ca), key))).toEqual([true, false])
  expect(keys.map((key) => matchesKey(read(leaf), key))).toEqual([false, true])
})

test('a certificate with any bit changed is corrupt or untrusted', () => {
  const [{ der }, trusted] = [read(leaf), [read(ca)]]
  expect(trustProblem([read(leaf)], trusted, new Date())).toBeUndefined()
  const property = fc.property(fc.nat(der.length - 1), fc.nat(7), (at, bit) => {
    const damaged = Buffer.from(der)
    damaged[at] ^= 1 << bit
    let certificate: ReturnType<typeof certificateFromDer>
    try {
      certificate = certificateFromDer(damaged)
    } catch (error) {
      return error.code === 'bad-certificate'
    }
    return trustProblem([certificate], trusted, new Date()) !== undefined
  })
  fc.assert(property, seeded(1500))
})
