// A kubelet's request for its serving certificate.
import { createPrivateKey, generateKeyPairSync } from 'node:crypto'
import * as der from '../../src/lib/x509/der.js'
import { EXTENSION, NAME_TAG } from '../../src/lib/x509/extensions.js'
import { addressToBytes, isAddress } from '../../src/lib/x509/names.js'
import { encodePem } from '../../src/lib/x509/pem.js'
import { keyInfoOf } from '../../src/lib/x509/public-key.js'
import { EXTENSION_REQUEST } from '../../src/lib/x509/request.js'
import { signDer } from '../../src/lib/x509/signature.js'
import { subjectOf } from '../../src/lib/x509/subject.js'

const ENCODED = {
  publicKeyEncoding: { type: 'spki', format: 'pem' },
  privateKeyEncoding: { type: 'pkcs8', format: 'pem' },
}

/** Encoded and read back, for the reason that `generateKey` gives: otherwise Node can deadlock. */
export const newKey = (type = 'ec', options = { namedCurve: 'P-256' }) =>
  createPrivateKey(generateKeyPairSync(type, { ...options, ...ENCODED }).privateKey)

export function servingRequest(node, names, key = newKey()) {
  const entries = names.map((name) =>
    isAddress(name) ? der.tagged(NAME_TAG.address, addressToBytes(name)) : der.tagged(NAME_TAG.dns, Buffer.from(name)),
  )
  const sans = der.sequence(der.oid(EXTENSION.altNames), der.octets(der.encode(der.sequence(...entries))))
  const attribute = der.sequence(der.oid(EXTENSION_REQUEST), der.set(der.sequence(sans)))
  const subject = subjectOf(['O', 'system:nodes'], ['CN', `system:node:${node}`])
  const body = der.sequence(der.unsigned(Buffer.of(0)), subject, keyInfoOf(key), der.tagged(0, [attribute]))
  return encodePem(
    'CERTIFICATE REQUEST',
    signDer(key, () => body),
  )
}

/** The spec of the CSR, as the API server stores it. */
export function servingSpec(node, names, { pem = servingRequest(node, names), ...changes } = {}) {
  return {
    request: Buffer.from(pem).toString('base64'),
    signerName: 'kubernetes.io/kubelet-serving',
    usages: ['digital signature', 'server auth'],
    username: `system:node:${node}`,
    groups: ['system:nodes', 'system:authenticated'],
    ...changes,
  }
}
