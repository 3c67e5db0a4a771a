import { createPrivateKey, type KeyObject } from 'node:crypto'
import asn1 from 'node-forge/lib/asn1.js'
import { type Certificate, certificateFromDer } from './certificate.js'
import * as der from './der.js'
import { wrongPassphrase } from './keys.js'
import { decrypt, macHolds, type Password, readingsOf } from './pbe.js'

/** What a file holds, in no particular order. */
export interface CertificatesAndKeys {
  certificates: Certificate[]
  keys: KeyObject[]
}

const DATA = '1.2.840.113549.1.7.1'
const ENCRYPTED_DATA = '1.2.840.113549.1.7.6'
const KEY_BAG = '1.2.840.113549.1.12.10.1.1'
const SHROUDED_KEY_BAG = '1.2.840.113549.1.12.10.1.2'
const CERTIFICATE_BAG = '1.2.840.113549.1.12.10.1.3'
const X509_CERTIFICATE = '1.2.840.113549.1.9.22.1'

/** Containers may be in BER, with open-ended lengths and strings in pieces. */
export function decodeBer(bytes: Buffer): der.Element {
  try {
    return asn1.fromDer(bytes.toString('latin1'), { strict: true, parseAllBytes: false, decodeBitStrings: false })
  } catch (cause) {
    throw new Error('it is cut short or damaged', { cause })
  }
}

function stringOf(element: der.Element | undefined): Buffer {
  const { value } = der.required(element)
  return Array.isArray(value) ? Buffer.concat(value.map(stringOf)) : der.bytesOf(element)
}

/** An OID followed by its tagged value, as in a ContentInfo or a bag. */
function typed(element: der.Element | undefined): [oid: string, value: der.Element] {
  const [id, wrapper] = der.itemsOf(element)
  return [der.oidOf(id), der.required(der.itemsOf(wrapper)[0])]
}

/** One wrong passphrase in 256 gives valid padding, around noise. */
function decrypted(
  algorithm: der.Element | undefined,
  sealed: der.Element | undefined,
  password: Password,
): der.Element {
  const plain = decrypt(algorithm, stringOf(sealed), password)
  try {
    const element = decodeBer(plain)
    if (der.is(element, der.Type.SEQUENCE)) return element
  } catch {
    // As below.
  }
  throw wrongPassphrase()
}

const keyOf = (info: der.Element): KeyObject =>
  createPrivateKey({ key: der.encode(info), format: 'der', type: 'pkcs8' })

/** Reads an EncryptedPrivateKeyInfo. */
export function unshroud(info: der.Element, password: Password): KeyObject {
  const [algorithm, sealed] = der.itemsOf(info)
  return keyOf(decrypted(algorithm, sealed, password))
}

function bagsOf(contentInfo: der.Element, password: Password): der.Element[] {
  const [type, content] = typed(contentInfo)
  if (type === DATA) return der.itemsOf(decodeBer(stringOf(content)))
  if (type !== ENCRYPTED_DATA) throw new Error('it is encrypted to a public key, not with a password')
  const [, algorithm, sealed] = der.itemsOf(der.itemsOf(content)[1])
  return der.itemsOf(decrypted(algorithm, sealed, password))
}

/** node-forge's own reader knows neither EC nor passwords outside ASCII. */
export function readPkcs12(pfx: der.Element, passphrase: string): CertificatesAndKeys {
  const [, safe, macData] = der.itemsOf(pfx)
  const [type, wrapped] = typed(safe)
  if (type !== DATA) throw new Error('it is signed with a public key, not with a password')
  const content = stringOf(wrapped)
  const password = readingsOf(passphrase).find((reading) => !macData || macHolds(macData, content, reading))
  if (!password) throw wrongPassphrase()

  const material: CertificatesAndKeys = { certificates: [], keys: [] }
  const bags = der.itemsOf(decodeBer(content)).flatMap((contentInfo) => bagsOf(contentInfo, password))
  for (const [kind, value] of bags.map(typed)) {
    if (kind === KEY_BAG) material.keys.push(keyOf(value))
    if (kind === SHROUDED_KEY_BAG) material.keys.push(unshroud(value, password))
    if (kind !== CERTIFICATE_BAG) continue
    const [format, certificate] = typed(value)
    if (format === X509_CERTIFICATE) material.certificates.push(certificateFromDer(stringOf(certificate)))
  }
  return material
}
