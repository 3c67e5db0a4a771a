import { constants, type KeyObject, sign, verify } from 'node:crypto'
import * as der from './der.js'
import { describeKey } from './keys.js'

interface Scheme {
  oid: string
  keyType: string
  hash: string | null
}

const RSA_PSS = '1.2.840.113549.1.1.10'
const SCHEMES: readonly Scheme[] = [
  { oid: '1.2.840.10045.4.3.2', keyType: 'ec', hash: 'sha256' },
  { oid: '1.2.840.10045.4.3.3', keyType: 'ec', hash: 'sha384' },
  { oid: '1.2.840.10045.4.3.4', keyType: 'ec', hash: 'sha512' },
  { oid: '1.2.840.113549.1.1.11', keyType: 'rsa', hash: 'sha256' },
  { oid: '1.2.840.113549.1.1.12', keyType: 'rsa', hash: 'sha384' },
  { oid: '1.2.840.113549.1.1.13', keyType: 'rsa', hash: 'sha512' },
  { oid: '1.3.101.112', keyType: 'ed25519', hash: null },
]
const PSS_HASHES: Record<string, string> = {
  '2.16.840.1.101.3.4.2.1': 'sha256',
  '2.16.840.1.101.3.4.2.2': 'sha384',
  '2.16.840.1.101.3.4.2.3': 'sha512',
}
const SIGNING_HASHES: Record<string, string | null> = {
  'ECDSA P-256': 'sha256',
  'ECDSA P-384': 'sha384',
  'ECDSA P-521': 'sha512',
  Ed25519: null,
}

/** The envelope that certificates and requests share. */
export interface Signed {
  body: der.Element
  algorithm: der.Element
  signature: Buffer
}

function schemeFor(key: KeyObject): Scheme | undefined {
  const strongRsa = key.asymmetricKeyType === 'rsa' && (key.asymmetricKeyDetails?.modulusLength ?? 0) >= 2048
  const wanted = strongRsa ? 'sha256' : SIGNING_HASHES[describeKey(key)]
  return SCHEMES.find(({ keyType, hash }) => keyType === key.asymmetricKeyType && hash === wanted)
}

export function canSign(key: KeyObject): boolean {
  return schemeFor(key) !== undefined
}

/** A certificate or a request that lacks only its signature. */
export interface Unsigned {
  /** The bytes to sign. */
  body: Buffer
  /** As openssl names it. Null for Ed25519, which takes none. */
  hash: string | null
  /** The whole object, in DER. The signature is not checked. */
  withSignature(signature: Buffer): Buffer
}

/** `key` may be the signer's public key. `build` receives the algorithm, because a certificate repeats it in its body. */
export function prepareToSign(key: KeyObject, build: (algorithm: der.Element) => der.Element): Unsigned {
  const scheme = schemeFor(key)
  if (!scheme) throw new Error(`cannot sign with a key of type ${describeKey(key)}`)
  const algorithm = der.sequence(der.oid(scheme.oid), ...(scheme.keyType === 'rsa' ? [der.NULL] : []))
  const body = build(algorithm)
  const withSignature = (signature: Buffer) => der.encode(der.sequence(body, algorithm, der.bits(signature)))
  return { body: der.encode(body), hash: scheme.hash, withSignature }
}

export const signWith = (key: KeyObject, { body, hash, withSignature }: Unsigned): Buffer =>
  withSignature(sign(hash, body, key))

export const signDer = (key: KeyObject, build: (algorithm: der.Element) => der.Element): Buffer =>
  signWith(key, prepareToSign(key, build))

export function parseSigned(bytes: Buffer): Signed {
  const envelope = der.decode(bytes)
  const [body, algorithm, signature, ...rest] = der.itemsOf(envelope)
  const wholeBytes = der.bytesOf(signature)[0] === 0
  if (!der.is(envelope, der.Type.SEQUENCE) || !wholeBytes || rest.length > 0)
    throw new Error('it is not a signed object')
  return { body: der.required(body), algorithm: der.required(algorithm), signature: der.bitsOf(signature) }
}

/** Also false for SHA-1 and MD5, which Go refuses in certificates. */
export function isSignedBy({ body, algorithm, signature }: Signed, key: KeyObject): boolean {
  const [id, parameters] = der.itemsOf(algorithm)
  const oid = der.oidOf(id)
  if (oid === RSA_PSS && key.asymmetricKeyType === 'rsa') {
    const hashField = der.itemsOf(parameters).find((field) => der.isTagged(field, 0))
    const hash = hashField && PSS_HASHES[der.oidOf(der.itemsOf(der.itemsOf(hashField)[0])[0])]
    const pss = { key, padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: constants.RSA_PSS_SALTLEN_DIGEST }
    return hash !== undefined && verify(hash, der.encode(body), pss, signature)
  }
  const scheme = SCHEMES.find((known) => known.oid === oid && known.keyType === key.asymmetricKeyType)
  return scheme !== undefined && verify(scheme.hash, der.encode(body), key, signature)
}
