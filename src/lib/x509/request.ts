import { createPublicKey, type KeyObject } from 'node:crypto'
import { CertletError, messageOf } from '../errors.js'
import { type CsrContents, EXTENSION_REQUEST, readWishes } from './csr-contents.js'
import * as der from './der.js'
import { caExtensions } from './issue.js'
import { decodePem, encodePem } from './pem.js'
import { commonKeyOf, keyInfoOf } from './public-key.js'
import { isSignedBy, parseSigned, signDer } from './signature.js'
import { NODES_GROUP, nodeUser, subjectOf } from './subject.js'

const LABEL = 'CERTIFICATE REQUEST'
const MAX_PEM_LENGTH = 64 * 1024

export interface CertificateRequest extends CsrContents {
  publicKey: KeyObject
}

function signedRequest(key: KeyObject, subject: der.Element, attributes: der.Element[]): string {
  const version = der.unsigned(Buffer.of(0))
  const body = der.sequence(version, subject, keyInfoOf(key), der.tagged(0, attributes))
  return encodePem(
    LABEL,
    signDer(key, () => body),
  )
}

/** A CSR in PEM. It asks for no names: the signer chooses them. */
export const makeRequest = (key: KeyObject): string => signedRequest(key, subjectOf(['CN', 'kubelet']), [])

/** A CSR in PEM for a kubelet's client certificate. The name is never shortened: it is the node's identity. */
export function makeNodeRequest(key: KeyObject, nodeName: string): string {
  return signedRequest(key, subjectOf(['O', NODES_GROUP], ['CN', nodeUser(nodeName)]), [])
}

/** A CSR in PEM that asks to be a CA. */
export function makeCaRequest(key: KeyObject, name: string): string {
  return signedRequest(key, subjectOf(['CN', name]), [
    der.sequence(der.oid(EXTENSION_REQUEST), der.set(der.sequence(...caExtensions()))),
  ])
}

export function isRequestFor(pem: string, key: KeyObject): boolean {
  try {
    return decodePem(LABEL, pem).some((bytes) => isSignedBy(parseSigned(bytes), key))
  } catch {
    return false
  }
}

/** The public key of a CSR with a valid signature. Nothing else in the request is trusted. */
export function requestedKey(pem: string): KeyObject {
  return orRefuse(() => verified(pem).publicKey)
}

/** A CSR's key and contents. Refuses a CSR that two parsers could read differently. */
export function readRequest(pem: string): CertificateRequest {
  return orRefuse(() => {
    const { body, publicKey } = verified(pem)
    // Go reads the first block, whatever its label.
    if (pem.indexOf('-----BEGIN') !== pem.lastIndexOf('-----BEGIN')) throw new Error('it has several PEM blocks')
    return { publicKey, ...readWishes(body) }
  })
}

function verified(pem: string): { body: der.Element; publicKey: KeyObject } {
  if (pem.length > MAX_PEM_LENGTH) throw new Error('it is larger than 64 KiB')
  const [bytes, ...others] = decodePem(LABEL, pem.replaceAll(`NEW ${LABEL}`, LABEL))
  if (!bytes || others.length > 0) throw new Error('it is not exactly one request in PEM')
  const signed = parseSigned(bytes)
  const keyInfo = der.required(der.itemsOf(signed.body)[2])
  const jwk = commonKeyOf(keyInfo)
  if (!jwk) throw new Error('its key is not RSA, P-256 or P-384')
  // Go would shift such a key by the unused bits, and so read a different key.
  if (der.bytesOf(der.itemsOf(keyInfo)[1])[0] !== 0) throw new Error('its key is not whole bytes')
  const publicKey = createPublicKey({ key: jwk, format: 'jwk' })
  if (jwk.kty === 'RSA') refuseUnusualRsa(publicKey)
  if (!isSignedBy(signed, publicKey)) throw new Error('it is not signed by its own key with SHA-256 or better')
  return { body: signed.body, publicKey }
}

function orRefuse<T>(read: () => T): T {
  try {
    return read()
  } catch (cause) {
    throw new CertletError(
      'bad-request',
      `the certificate request is refused: ${messageOf(cause)}`,
      "Check the node's openssl, and the keyType setting in certlet.yaml.",
      { cause },
    )
  }
}

// The upper limits are those of Go's TLS clients.
function refuseUnusualRsa(key: KeyObject): void {
  const { modulusLength = 0, publicExponent = 0n } = key.asymmetricKeyDetails ?? {}
  if (modulusLength < 2048 || modulusLength > 8192) {
    throw new Error(`its RSA key has ${modulusLength} bits, not 2048 to 8192`)
  }
  if (publicExponent < 65537n || publicExponent >= 2n ** 31n || publicExponent % 2n === 0n) {
    throw new Error('its RSA key has an unusual exponent')
  }
}
