import { expect, test } from 'vitest'
import { DAY } from '../../../src/lib/duration.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { trustProblem } from '../../../src/lib/x509/verify.js'
import { CA_EXTENSIONS, opensslCertificate, opensslVerify, skubaCa } from '../../support/openssl.js'

const ca = (name, more = {}) => opensslCertificate({ subject: `/CN=${name}`, extensions: CA_EXTENSIONS, ...more })
const SANS = 'subjectAltName=DNS:a.example,IP:192.0.2.1'
const leaf = (issuer, more = {}) => opensslCertificate({ subject: '/CN=a', issuer, extensions: [SANS], ...more })
const root = ca('root')
const next = ca('next')
const cross = ca('next', { key: next.key, issuer: root })

const direct = (issuer, more) => [[leaf(issuer, more)], [issuer]]
const through = (middle, top = root) => [[leaf(middle), middle], [top]]
const constrained = (rule) => direct(ca('c', { extensions: [...CA_EXTENSIONS, `nameConstraints=critical,${rule}`] }))
const crossSigned = (pathLength) => {
  const old = ca('old', { extensions: [`basicConstraints=critical,CA:TRUE,pathlen:${pathLength}`] })
  return through(ca('new', { issuer: old }), old)
}
const PSS = ['-sigopt', 'rsa_padding_mode:pss', '-sigopt', 'rsa_pss_saltlen:digest']

function verdicts([chain, trusted, days = 0]) {
  const [served, bundle] = [chain, trusted].map((list) => list.map(({ pem }) => pem).join(''))
  const at = new Date(Date.now() + days * DAY)
  return {
    ours: trustProblem(parseCertificates(served), parseCertificates(bundle), at),
    // Go trusts whatever is in its pool, self-signed or not.
    openssl: opensslVerify(served, bundle, { at, strict: false, partial: true }),
  }
}

test.each([
  ['a leaf of a trusted CA', () => direct(root)],
  ['a leaf of the second CA in a bundle', () => [[leaf(root)], [next, root]]],
  ['a cross-certificate, trusting the old CA', () => [[leaf(next), cross], [root]]],
  ['a cross-certificate, trusting the new CA', () => [[leaf(next), cross], [next]]],
  ['a trusted intermediate', () => direct(cross)],
  ['a path length of 1', () => crossSigned(1)],
  ['RSA-PSS', () => direct(skubaCa(), { options: PSS })],
  ['a version 1 root', () => direct(ca('v1', { extensions: [] }))],
  ['names within constraints', () => constrained('permitted;DNS:example,permitted;IP:192.0.2.0/255.255.255.0')],
  ['an expired CA beside its renewal', () => [[leaf(root)], [ca('root', { key: root.key, days: 1 }), root], 2]],
])('%s is accepted, as by openssl', (_, scene) => {
  expect(verdicts(scene())).toEqual({ ours: undefined, openssl: 'OK' })
})

test.each([
  ['another CA', 'not a trusted CA', () => [[leaf(next)], [root]]],
  ['a root that the server sends itself', 'not a trusted CA', () => [[leaf(next), next], [root]]],
  ['another key under a trusted name', 'no valid signature', () => [[leaf(ca('root'))], [root]]],
  ['an expired leaf', 'the certificate expired', () => [...direct(root, { days: 1 }), 2]],
  ['a leaf from the future', 'not valid until', () => [...direct(root), -1]],
  ['an expired root', '"CN=r" expired', () => [...direct(ca('r', { days: 1 })), 2]],
  ['an expired intermediate', '"CN=m" expired', () => [...through(ca('m', { issuer: root, days: 1 })), 2]],
  ['a leaf as issuer', 'not a CA', () => through(leaf(root, { subject: '/CN=m' }))],
  ['a path length of 0', 'path length', () => crossSigned(0)],
  [
    'a CA that may not sign',
    'key usage',
    () => direct(ca('c', { extensions: [CA_EXTENSIONS[0], 'keyUsage=cRLSign'] })),
  ],
  [
    'a client certificate',
    'server authentication',
    () => direct(root, { extensions: ['extendedKeyUsage=clientAuth'] }),
  ],
  [
    'a CA for clients',
    'server authentication',
    () => through(ca('m', { issuer: root, extensions: [...CA_EXTENSIONS, 'extendedKeyUsage=clientAuth'] })),
  ],
  ['an unknown critical extension', '1.2.3.4', () => direct(root, { extensions: ['1.2.3.4=critical,ASN1:NULL'] })],
  ['a name outside constraints', 'forbid a.example', () => constrained('permitted;DNS:ample')],
  ['an excluded address', 'forbid 192.0.2.1', () => constrained('excluded;IP:192.0.0.0/255.255.0.0')],
])('%s is rejected, as by openssl', (_, reason, scene) => {
  const { ours, openssl } = verdicts(scene())
  expect(ours).toContain(reason)
  expect(openssl).toContain('error')
})

test('SHA-1 is rejected, as Go does', () => {
  expect(verdicts(direct(root, { options: ['-sha1'] })).ours).toContain('no valid signature')
})

test('an empty chain and an endlessly branching one are rejected', () => {
  expect(trustProblem([], [], new Date())).toBe('there is no certificate')
  const chain = parseCertificates(leaf(next).pem + next.pem.repeat(30))
  expect(trustProblem(chain, parseCertificates(root.pem), new Date())).toBeTypeOf('string')
})
