import { createPrivateKey, createPublicKey, generateKeyPairSync } from 'node:crypto'
import { LOOPBACK_NAMES } from '../../src/core/node/san-policy.js'
import { DAY } from '../../src/lib/duration.js'
import { parseCertificates } from '../../src/lib/x509/certificate.js'
import { issueLeaf } from '../../src/lib/x509/issue.js'
import { keyToPem } from '../../src/lib/x509/keys.js'

/** `{ pem, key }` for loopback, with so many of its 100 days left. openssl cannot date a certificate back. */
export function datedCertificate(ca, { daysLeft, commonName = 'dated', keyPem = undefined }) {
  const key = keyPem ? createPrivateKey(keyPem) : generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey
  const issuer = { certificate: parseCertificates(ca.pem)[0], key: createPrivateKey(ca.key) }
  const subject = { nodeName: commonName, identity: 'urn:test' }
  const order = { ...subject, publicKey: createPublicKey(key), names: LOOPBACK_NAMES, lifetimeMs: 100 * DAY }
  const { pem } = issueLeaf(issuer, { ...order, now: new Date(Date.now() - (100 - daysLeft) * DAY) })
  return { pem, key: keyToPem(key) }
}
