import { describe, expect, test } from 'vitest'
import { readFlags, tlsAddressIn } from '../../../src/features/cluster-certs/inventory/flags.js'
import { judgeDates, statusOf } from '../../../src/features/cluster-certs/inventory/judge.js'
import { isDue, issuerOf } from '../../../src/features/cluster-certs/inventory/life.js'
import { isWrittenDuring } from '../../../src/features/cluster-certs/inventory/logins.js'
import { DAY } from '../../../src/lib/duration.js'
import { parseCertificates } from '../../../src/lib/x509/certificate.js'
import { CA_EXTENSIONS, opensslCertificate } from '../../support/openssl.js'

const now = new Date('2030-01-01')
const onDay = (days) => new Date(now.getTime() + days * DAY)

/** A certificate that is valid between two days, counted from now. */
const dated = (from, to, more = {}) => ({
  notBefore: onDay(from),
  notAfter: onDay(to),
  subject: 'CN=leaf',
  issuer: 'CN=ca',
  isSignedBy: () => true,
  ...more,
})
const caFile = (from = -2000, to = 1650) => ({ name: 'ca', path: '/ca.crt', certificates: [dated(from, to)] })

describe('statusOf', () => {
  const kubelet = (from, to) => ({ chain: [dated(from, to)], rotatesItself: true })
  const apiServer = { name: 'apiserver', usedBy: 'kube-apiserver' }
  const running = { components: [{ name: 'kube-apiserver', pid: 1, address: '127.0.0.1:6443' }] }

  test.each([
    ['a fresh leaf', {}, {}, 'ok'],
    ['the last third', { chain: [dated(-250, 115)] }, {}, 'expiring'],
    ['an expired leaf, whatever else is wrong', { chain: [dated(-366, -1)], keyMatches: false }, {}, 'expired'],
    ['a leaf from the future', { chain: [dated(1, 366)] }, {}, 'untrusted'],
    ['a leaf of an expired CA', {}, { cas: [caFile(-3651, -1)] }, 'untrusted'],
    ['a leaf whose CA is unreadable', {}, { cas: [] }, 'untrusted'],
    ['a stale leaf with a wrong key', { isStale: true, keyMatches: false }, {}, 'key-mismatch'],
    ['a stale leaf in its last third', { isStale: true, chain: [dated(-250, 115)] }, {}, 'stale'],
    ['a login that the kubelet is about to rotate', kubelet(-300, 65), {}, 'ok'],
    ['a login that it should have rotated', kubelet(-335, 30), {}, 'expiring'],
    ['the login of a stopped kubelet', kubelet(-300, 65), { facts: {} }, 'expiring'],
    ['a port that hangs', apiServer, running, 'not-serving'],
    ['a served certificate', { ...apiServer, served: dated(-1, 364) }, running, 'ok'],
  ])('%s', (_, leaf, pki, status) => {
    const wholePki = { cas: [caFile()], components: [], facts: { listener: '127.0.0.1', hasOpenssl: true }, ...pki }
    const wholeLeaf = { name: 'admin.conf', ca: 'ca', chain: [dated(-1, 364)], keyMatches: true, storage: {}, ...leaf }
    expect(statusOf(wholePki, wholeLeaf, now).status).toBe(status)
  })
})

test.each([
  ["a leaf that kubeadm has just renewed with its CA's start date", dated(-2000, 365), false],
  ['the same leaf after nine months', dated(-2000, 90), true],
  ['a leaf that was really made for six years', dated(-1999, 365), true],
  ['a leaf of three days with two left', dated(-1, 2), false],
])('isDue: %s', (_, certificate, expected) => {
  expect(isDue(certificate, caFile(), now)).toBe(expected)
})

test('a CA of ten years is expiring only in its last', () => {
  const statusWith = (daysLeft) => judgeDates(dated(daysLeft - 3650, daysLeft, { isCa: true }), now).status
  expect([400, 300].map(statusWith)).toEqual(['ok', 'expiring'])
})

test('issuerOf follows intermediates, but only those that are CAs', () => {
  const root = opensslCertificate({ subject: '/CN=root', extensions: CA_EXTENSIONS })
  const cas = parseCertificates(root.pem)
  const chainThrough = (extensions) => {
    const middle = opensslCertificate({ subject: '/CN=middle', issuer: root, extensions })
    return parseCertificates(opensslCertificate({ subject: '/CN=middle', issuer: middle }).pem + middle.pem)
  }
  const chain = chainThrough(CA_EXTENSIONS)
  expect(issuerOf(chain, cas)).toBe(cas[0])
  expect(issuerOf(chain.slice(0, 1), cas)).toBeUndefined()
  expect(issuerOf(chainThrough(['basicConstraints=CA:FALSE']), cas)).toBeUndefined()
})

test.each([
  ['before the start', 50, false],
  ['within the rounding of the start', 101, false],
  ['after the start', 102, true],
  ['before the clock was set back', 900, false],
])('a login written %s', (_, second, isStale) => {
  const at = (seconds) => new Date(seconds * 1000)
  expect(isWrittenDuring(at(second), { startedAt: at(100), now: at(200) })).toBe(isStale)
})

test('flags are read in both forms, over the environment, and without secrets', () => {
  const commandLine = ['etcd', '--cert_file', '/b', '--debug', '--initial-cluster-token=x', '--token-auth-file=/t']
  const flags = readFlags(commandLine, "ETCD_NAME=\nETCD_CERT_FILE=/a\nETCD_KEY_FILE = '/k'\r\n")
  expect(Object.fromEntries(flags)).toEqual({
    name: '',
    'cert-file': '/b',
    'key-file': '/k',
    debug: 'true',
    'token-auth-file': '/t',
  })
})

test.each([
  ['https://0.0.0.0:2379', '127.0.0.1:2379'],
  ['https://[2001:db8::1]:2379,https://[::1]:2379', '[::1]:2379'],
  ['http://127.0.0.1:2379,https://192.0.2.1:2382', '192.0.2.1:2382'],
  ['http://127.0.0.1:2379,nonsense', undefined],
])('etcd that listens on %s is dialled at %s', (urls, address) => {
  expect(tlsAddressIn(urls)).toBe(address)
})
