import { createPrivateKey, X509Certificate } from 'node:crypto'
import { expect, test } from 'vitest'
import { localAuthority } from '../../../src/core/authority/authority.js'
import { DAY } from '../../../src/lib/duration.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { makeCa } from '../../../src/lib/x509/issue.js'
import { generateKey } from '../../../src/lib/x509/keys.js'
import { decodePem, encodePem } from '../../../src/lib/x509/pem.js'
import { makeRequest } from '../../../src/lib/x509/request.js'
import {
  CA_EXTENSIONS,
  openssl,
  opensslCertificate,
  opensslKey,
  opensslRequest,
  opensslVerify,
  tryOpenssl,
} from '../../support/openssl.js'

const key = await generateKey('p256')
const certificate = makeCa(key)
const issue = (request, ca = { key, certificate }) =>
  localAuthority(ca).issue({ nodeName: 'a', request, names: ['a'], lifetimeMs: DAY })

test.each(['p256', 'p384', 'rsa2048'])('of a %s request, only the key is believed', async (type) => {
  const nodeKey = opensslKey(type)
  const wishes = ['-addext', 'subjectAltName=DNS:other', '-addext', 'basicConstraints=CA:TRUE']
  const [leaf] = await issue(opensslRequest(nodeKey, '/O=system:masters/CN=admin', wishes))
  const judged = new X509Certificate(leaf.pem)
  expect([judged.subject, judged.subjectAltName, judged.ca]).toEqual([
    'O=system:nodes\nCN=system:node:a',
    'DNS:a',
    false,
  ])
  expect(judged.checkPrivateKey(createPrivateKey(nodeKey))).toBe(true)
  expect(opensslVerify(leaf.pem, certificate.pem, { name: 'a' })).toBe('OK')
})

test.each(['p256', 'p384', 'rsa2048'])("certlet's own %s request satisfies openssl and certlet", async (type) => {
  const request = makeRequest(await generateKey(type))
  const { stdout, stderr } = tryOpenssl('req -noout -verify -in request', { request })
  expect(stdout + stderr).toContain('verify OK')
  expect(await issue(request)).toHaveLength(1)
})

function withBadSignature(request) {
  const [der] = decodePem('CERTIFICATE REQUEST', request)
  der[der.length - 1] ^= 1
  return encodePem('CERTIFICATE REQUEST', der)
}

test.each([
  ['1024 bits', () => opensslRequest(opensslKey('rsa1024'))],
  ['exponent', () => opensslRequest(openssl('genrsa -3 2048'))],
  ['not RSA, P-256 or P-384', () => opensslRequest(opensslKey('p521'))],
  ['not RSA, P-256 or P-384', () => opensslRequest(opensslKey('ed25519'))],
  ['not RSA, P-256 or P-384', () => opensslRequest(openssl('ecparam -genkey -name prime256v1 -param_enc explicit'))],
  ['not signed by its own key', () => withBadSignature(makeRequest(key))],
  ['exactly one', () => makeRequest(key).repeat(2)],
  ['exactly one', () => certificate.pem],
  ['refused', () => encodePem('CERTIFICATE REQUEST', certificate.der)],
])('a request is refused: %s', async (reason, request) => {
  await expect(issue(request())).rejects.toMatchObject({
    code: 'bad-request',
    message: expect.stringContaining(reason),
  })
})

test("nothing is issued that the CA's name constraints would void", async () => {
  const made = opensslCertificate({
    subject: '/CN=c',
    extensions: [...CA_EXTENSIONS, 'nameConstraints=permitted;DNS:b'],
  })
  const ca = { key: createPrivateKey(made.key), certificate: parseCertificates(made.pem)[0] }
  await expect(issue(makeRequest(key), ca)).rejects.toMatchObject({ code: 'name-not-permitted' })
})
