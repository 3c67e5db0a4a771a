import { createPrivateKey, createPublicKey, sign } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import * as der from '../../../src/lib/x509/der.js'
import { normalizeName } from '../../../src/lib/x509/names.js'
import { decodePem, encodePem } from '../../../src/lib/x509/pem.js'
import { keyInfoOf } from '../../../src/lib/x509/public-key.js'
import { makeNodeRequest, readRequest } from '../../../src/lib/x509/request.js'
import { anyName, seeded } from '../../support/arbitraries.js'
import { opensslKey, opensslRequest, tryOpenssl } from '../../support/openssl.js'

const LABEL = 'CERTIFICATE REQUEST'
const keyPem = opensslKey()
const key = createPrivateKey(keyPem)
const rsaPem = opensslKey('rsa2048')
const asking = (...extensions) => extensions.flatMap((extension) => ['-addext', extension])
const request = (...extensions) => opensslRequest(keyPem, '/O=system:nodes/CN=system:node:a', asking(...extensions))
const rich = request('subjectAltName=DNS:a.example,IP:192.0.2.1,URI:urn:a', 'basicConstraints=CA:FALSE')
const bytesOf = (pem) => decodePem(LABEL, pem)[0]
const pemOf = (bytes) => encodePem(LABEL, Buffer.from(bytes))

// Requests that openssl would not make are put together from bytes.
const hex = (text) => Buffer.from(text, 'hex')
function field(tag, ...parts) {
  const content = Buffer.concat(parts.map((part) => Buffer.from(part)))
  const size = content.length
  const length = size < 0x80 ? [size] : size < 0x100 ? [0x81, size] : [0x82, size >> 8, size & 0xff]
  return Buffer.concat([Buffer.of(tag, ...length), content])
}
const list = (...parts) => field(0x30, ...parts)
const sealed = (body) => pemOf(list(body, hex('300a06082a8648ce3d040302'), field(3, [0], sign('sha256', body, key))))
const named = (value, id = '550403') => field(0x31, list(field(6, hex(id)), value))
const CN = named(field(12, 'a'))
const sans = (...names) => list(hex('0603551d11'), field(4, list(...names)))
const A = sans(field(0x82, 'a'))
const wanting = (...lists) => list(hex('06092a864886f70d01090e'), field(0x31, ...lists))
const keyInfo = der.encode(keyInfoOf(key))
const built = ({ version = 0, subject = [CN], publicKey = keyInfo, attributes = [], rest = [] }) =>
  sealed(list(field(2, [version]), list(...subject), publicKey, field(0xa0, ...attributes), ...rest))
const extended = (...extensions) => built({ attributes: [wanting(list(...extensions))] })

/** Undefined if it is refused, and a failure if it goes wrong in any other way. */
function tryReading(pem) {
  try {
    return readRequest(pem)
  } catch (error) {
    if (error.code !== 'bad-request') throw error
    return undefined
  }
}

test.each([
  ['P-256', keyPem],
  ['P-384', opensslKey('p384')],
  ['RSA', rsaPem],
])("a kubelet's request with a %s key is read as openssl made it", (_, pem) => {
  const names = 'subjectAltName=DNS:A.Example,IP:2001:db8:0::1,IP:192.0.2.1,DNS:a.example'
  const options = asking(names, 'keyUsage=critical,digitalSignature', 'basicConstraints=critical,CA:FALSE')
  const { publicKey, ...wishes } = readRequest(
    opensslRequest(pem, '/O=system:nodes+O=b/OU=c/CN=system:node:a', options),
  )
  expect(publicKey.equals(createPublicKey(pem))).toBe(true)
  expect(wishes).toEqual({
    commonName: 'system:node:a',
    organisations: ['b', 'system:nodes'],
    sans: ['a.example', '2001:db8::1', '192.0.2.1'],
    spellings: ['A.Example'],
    otherNames: [],
    asksForCa: false,
  })
})

test('no entry among the SANs goes unreported', () => {
  const odd = ['192.0.2.1', 'a.', 'a\0.b', ' a', ''].map((name) => field(0x82, name))
  const others = [field(0x81, 'a@b'), field(0x86, 'urn:\x1b'), field(0x87, [1, 2]), field(0xa2, field(22, 'a'))]
  expect(readRequest(extended(sans(field(0x82, 'a'), ...odd, ...others)))).toMatchObject({
    sans: ['a'],
    otherNames: [
      ...['DNS:192.0.2.1', 'DNS:a.', 'DNS:a\\x00.b', 'DNS: a', 'DNS:'],
      ...['email:a@b', 'URI:urn:\\x1b', 'other:87020102', 'other:a203160161'],
    ],
  })
})

test('a subject is read to the byte, and may be empty', () => {
  expect(readRequest(built({ subject: [named(field(12, '\ufeffA\0'))] })).commonName).toBe('\ufeffA\0')
  expect(readRequest(built({ subject: [] }))).toMatchObject({ commonName: undefined, organisations: [] })
})

test.each([
  'basicConstraints=CA:TRUE',
  'basicConstraints=DER:3003010101',
  'basicConstraints=CA:FALSE,pathlen:0',
  'keyUsage=keyCertSign',
])('%s asks for a CA', (extension) => {
  expect(readRequest(request(extension)).asksForCa).toBe(true)
})

const nested = Array.from({ length: 2000 }).reduce((inner) => list(inner), list())
const shiftedKey = Buffer.from(keyInfo).fill(1, 25, 26)
const renamed = Buffer.from(bytesOf(rich).toString('latin1').replace('node:a', 'node:b'), 'latin1')
const microsoft = list(hex('060a2b06010401823702010e'), field(0x31, list(A)))
test.each([
  ['a bad signature', pemOf(renamed), 'not signed by its own key'],
  ['SHA-1', opensslRequest(keyPem, '/CN=a', ['-sha1']), 'SHA-256 or better'],
  ['a short RSA key', opensslRequest(opensslKey('rsa1024')), '1024 bits'],
  ['an Ed25519 key', opensslRequest(opensslKey('ed25519')), 'not RSA, P-256 or P-384'],
  ['a key with unused bits', built({ publicKey: shiftedKey }), 'whole bytes'],
  ['two common names', opensslRequest(keyPem, '/CN=a/CN=b'), 'several common names'],
  ['two common names in one part', opensslRequest(keyPem, '/CN=a+CN=b'), 'several common names'],
  ['a padded identifier', built({ subject: [CN, named(field(12, 'b'), '55800403')] }), 'identifier'],
  ['an organisation in UTF-16', built({ subject: [named(field(30, '\0a'), '55040a')] }), 'ASCII or UTF-8'],
  ['a common name in broken UTF-8', built({ subject: [named(field(12, [0xc0, 0xaf]))] }), 'ASCII or UTF-8'],
  ['an extension twice', extended(A, A), 'appears twice'],
  ['an extension with two values', extended(list(hex('0603551d11'), field(4, list()), field(4, list()))), 'too many'],
  ['two requests for extensions', built({ attributes: [wanting(list()), wanting(list(A))] }), 'several lists'],
  ['two lists in one request', built({ attributes: [wanting(list(), list(A))] }), 'too many'],
  ['extensions that only OpenSSL would read', built({ attributes: [microsoft] }), 'Microsoft'],
  ['a tag of several bytes', extended(sans(field(0x9f, 'a'))), 'wrong type'],
  ['another version', built({ version: 1 }), 'version'],
  ['a field after the attributes', built({ rest: [list()] }), 'too many'],
  ['bytes after its end', pemOf([...bytesOf(rich), 0]), 'Unparsed'],
  ['bytes after its SANs', extended(list(hex('0603551d11'), field(4, list(), [0]))), 'Unparsed'],
  ['a second request', rich + rich, 'exactly one'],
  ['another block before it', encodePem('OTHER', bytesOf(rich)) + rich, 'several PEM blocks'],
  ['too many bytes', rich + ' '.repeat(65536), '64 KiB'],
  ['deep nesting', pemOf(nested), 'depth'],
  ['deep nesting among its SANs', extended(sans(nested)), 'depth'],
])('a request with %s is refused', (_, pem, reason) => {
  expect(() => readRequest(pem)).toThrow(
    expect.objectContaining({ code: 'bad-request', message: expect.stringContaining(reason) }),
  )
})

test("a node's request has its whole name, and nothing else", () => {
  const name = `${'n'.repeat(63)}.example.com`
  const pem = makeNodeRequest(key, name)
  const { stdout, stderr } = tryOpenssl('req -in pem -noout -verify -text -nameopt RFC2253', { pem })
  expect(stdout + stderr).toContain('verify OK')
  expect(stdout).toContain(`Subject: CN=system:node:${name},O=system:nodes\n`)
  expect(stdout).not.toContain('X509v3')
  expect(readRequest(pem)).toMatchObject({
    commonName: `system:node:${name}`,
    organisations: ['system:nodes'],
    sans: [],
  })
})

test('any names that openssl asks for are read back', () => {
  const property = fc.property(fc.array(anyName, { minLength: 1, maxLength: 20 }), (names) => {
    const entries = names.map((name) => `${/:|^[\d.]+$/.test(name) ? 'IP' : 'DNS'}:${name}`)
    const expected = { sans: [...new Set(names.map(normalizeName))], otherNames: [] }
    expect(readRequest(request(`subjectAltName=${entries}`))).toMatchObject(expected)
  })
  fc.assert(property, seeded(20))
})

test('random bytes and random text are refused', () => {
  const bytes = fc.uint8Array({ maxLength: 600, size: 'max' })
  const text = fc.oneof(
    bytes.map(pemOf),
    bytes.map((content) => sealed(list(content))),
    fc.string({ unit: 'binary' }),
  )
  fc.assert(
    fc.property(text, (pem) => tryReading(pem) === undefined),
    seeded(1000),
  )
})

const edits = fc.array(
  fc.record({
    at: fc.noBias(fc.nat()),
    drop: fc.constantFrom(1, 1, 1, 0, 2),
    put: fc.noBias(fc.uint8Array({ maxLength: 2 })),
  }),
  { minLength: 1, maxLength: 2 },
)
const edited = (bytes, changes) =>
  Buffer.from(changes.reduce((all, { at, drop, put }) => all.toSpliced(at % all.length, drop, ...put), [...bytes]))
/** Both the request and its body have a header of 3 or 4 bytes. */
function signedPart(bytes) {
  const start = 2 + (bytes[1] & 0x7f)
  const width = bytes[start + 1] & 0x7f
  return bytes.subarray(start, start + 2 + width + bytes.readUIntBE(start + 2, width))
}

test.each([
  ['P-256', rich],
  ['RSA', opensslRequest(rsaPem, '/CN=a', asking('subjectAltName=DNS:a'))],
])('no change to the signed part of a %s request is accepted', (_, pem) => {
  const original = bytesOf(pem)
  const isSafe = (bytes) => !tryReading(pemOf(bytes)) || signedPart(bytes).equals(signedPart(original))
  expect(tryReading(pem)).toBeDefined()
  for (const at of original.keys()) expect(isSafe(Buffer.from(original).fill(original[at] ^ 1, at, at + 1))).toBe(true)
  fc.assert(
    fc.property(edits, (changes) => isSafe(edited(original, changes))),
    seeded(1000),
  )
})

test('a request that is changed and signed again is refused, or holds the very bytes that are reported', () => {
  const original = signedPart(bytesOf(rich))
  let accepted = 0
  const property = fc.property(edits, (changes) => {
    const body = edited(original, changes)
    const read = tryReading(sealed(body))
    if (!read) return
    accepted++
    expect(read.publicKey.equals(createPublicKey(key))).toBe(true)
    for (const text of [read.commonName ?? '', ...read.organisations]) expect(body.includes(text)).toBe(true)
    for (const name of read.sans.filter((san) => !/^[\d.]+$/.test(san))) {
      expect(body.toString('latin1').toLowerCase()).toContain(name)
    }
  })
  fc.assert(property, seeded(2000))
  expect(accepted).toBeGreaterThan(10)
})
