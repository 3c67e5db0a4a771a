import { createPublicKey, type KeyObject } from 'node:crypto'
import { CertletError, messageOf } from '../errors.js'
import * as der from './der.js'
import { caExtensions } from './issue.js'
import { decodePem, encodePem } from './pem.js'
import { commonKeyOf, keyInfoOf } from './public-key.js'
import { isSignedBy, seal, unseal } from './signature.js'
import { subjectOf } from './subject.js'

const LABEL = 'CERTIFICATE REQUEST'
const EXTENSION_REQUEST = '1.2.840.113549.1.9.14'

function signedRequest(key: KeyObject, name: string, attributes: der.Element[]): string {
  const version = der.unsigned(Buffer.of(0))
  const body = der.sequence(version, subjectOf(['CN', name]), keyInfoOf(key), der.tagged(0, attributes))
  return encodePem(
    LABEL,
    seal(key, () => body),
  )
}

/** A CSR in PEM. It asks for no names: the signer chooses them. */
export const makeRequest = (key: KeyObject): string => signedRequest(key, 'kubelet', [])

/** A CSR in PEM that asks to be a CA. */
export function makeCaRequest(key: KeyObject, name: string): string {
  return signedRequest(key, name, [der.sequence(der.oid(EXTENSION_REQUEST), der.set(der.sequence(...caExtensions())))])
}

export function isRequestFor(pem: string, key: KeyObject): boolean {
  try {
    return decodePem(LABEL, pem).some((bytes) => isSignedBy(unseal(bytes), key))
  } catch {
    return false
  }
}

/** The key of a CSR whose sender has shown that it holds that key. Nothing else in a request is believed. */
export function requestedKey(pem: string): KeyObject {
  try {
    const [bytes, ...others] = decodePem(LABEL, pem.replaceAll(`NEW ${LABEL}`, LABEL))
    if (!bytes || others.length > 0) throw new Error('it is not exactly one request in PEM')
    const signed = unseal(bytes)
    const jwk = commonKeyOf(der.required(der.itemsOf(signed.body)[2]))
    if (!jwk) throw new Error('its key is not RSA, P-256 or P-384')
    const key = createPublicKey({ key: jwk, format: 'jwk' })
    if (jwk.kty === 'RSA') refuseOddRsa(key)
    if (!isSignedBy(signed, key)) throw new Error('it is not signed by its own key with SHA-256 or better')
    return key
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
function refuseOddRsa(key: KeyObject): void {
  const { modulusLength = 0, publicExponent = 0n } = key.asymmetricKeyDetails ?? {}
  if (modulusLength < 2048 || modulusLength > 8192) {
    throw new Error(`its RSA key has ${modulusLength} bits, not 2048 to 8192`)
  }
  if (publicExponent < 65537n || publicExponent >= 2n ** 31n || publicExponent % 2n === 0n) {
    throw new Error('its RSA key has an unusual exponent')
  }
}
