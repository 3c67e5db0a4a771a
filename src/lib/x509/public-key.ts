import { createHash, createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto'
import * as der from './der.js'

// Keys are passed to and from node:crypto as JWK where possible: OpenSSL 3.0 is several times slower with DER.

const RSA = '1.2.840.113549.1.1.1'
const EC = '1.2.840.10045.2.1'
const CURVES = [
  { crv: 'P-256', oid: '1.2.840.10045.3.1.7', size: 32 },
  { crv: 'P-384', oid: '1.3.132.0.34', size: 48 },
]
const UNCOMPRESSED = 4

const toText = (bytes: Buffer): string => bytes.toString('base64url')
const toBytes = (text = ''): Buffer => Buffer.from(text, 'base64url')

/** Undefined unless the key is RSA, or an uncompressed point on P-256 or P-384 given by name. */
export function commonKeyOf(keyInfo: der.Element): JsonWebKey | undefined {
  const [algorithm, key] = der.itemsOf(keyInfo)
  const [id, parameter] = der.itemsOf(algorithm)
  const [kind, bytes] = [der.oidOf(id), der.bitsOf(key)]
  if (kind === RSA) {
    const [n, e] = der.itemsOf(der.decode(bytes))
    return { kty: 'RSA', n: toText(der.unsignedOf(n)), e: toText(der.unsignedOf(e)) }
  }
  if (kind !== EC || !der.is(parameter, der.Type.OID)) return undefined
  const curve = CURVES.find(({ oid }) => oid === der.oidOf(parameter))
  if (!curve || bytes[0] !== UNCOMPRESSED || bytes.length !== 1 + 2 * curve.size) return undefined
  const [x, y] = [bytes.subarray(1, 1 + curve.size), bytes.subarray(1 + curve.size)]
  return { kty: 'EC', crv: curve.crv, x: toText(x), y: toText(y) }
}

export function importPublicKey(keyInfo: der.Element): KeyObject {
  const key = commonKeyOf(keyInfo)
  return createPublicKey(key ? { key, format: 'jwk' } : { key: der.encode(keyInfo), format: 'der', type: 'spki' })
}

/** Either may be public or private. */
export function isSameKey(one: KeyObject, other: KeyObject): boolean {
  // Comparing keys of two types can leave an error in OpenSSL's queue, which then fails an unrelated call.
  return one.asymmetricKeyType === other.asymmetricKeyType && publicPartOf(one).equals(publicPartOf(other))
}

function publicPartOf(key: KeyObject): KeyObject {
  return key.type === 'private' ? createPublicKey(key) : key
}

/** The SubjectPublicKeyInfo of a public or private key. It is encoded afresh, so it holds only the key's numbers. */
export function keyInfoOf(key: KeyObject): der.Element {
  const publicKey = publicPartOf(key)
  const { kty, crv, x, y, n, e } = publicKey.export({ format: 'jwk' })
  if (kty === 'RSA') {
    const numbers = der.sequence(der.unsigned(toBytes(n)), der.unsigned(toBytes(e)))
    return der.sequence(der.sequence(der.oid(RSA), der.NULL), der.bits(der.encode(numbers)))
  }
  const curve = CURVES.find((known) => known.crv === crv)
  if (!curve) return der.decode(publicKey.export({ format: 'der', type: 'spki' }))
  const point = Buffer.concat([Buffer.of(UNCOMPRESSED), toBytes(x), toBytes(y)])
  return der.sequence(der.sequence(der.oid(EC), der.oid(curve.oid)), der.bits(point))
}

/** RFC 5280, 4.2.1.2, first method. It only labels a key, so SHA-1 does no harm. */
export function keyIdOf(keyInfo: der.Element): Buffer {
  return createHash('sha1')
    .update(der.bitsOf(der.itemsOf(keyInfo)[1]))
    .digest()
}
