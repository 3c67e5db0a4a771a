import { createPrivateKey, type KeyObject } from 'node:crypto'
import { decodeLeniently, NOT_TEXT } from '../text.js'
import { type Certificate, certificateFromDer, parseCertificates } from './certificate.js'
import * as der from './der.js'
import { parsePrivateKey } from './keys.js'
import { decodePem, withPlainCertificates } from './pem.js'
import { type CertificatesAndKeys, decryptKey, readPkcs12 } from './pkcs12.js'

const SEQUENCE_BYTE = 0x30
const KEY_START = /-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----/g

/**
 * Reads PEM, DER, PKCS#7 or PKCS#12, and tells them apart by content. Throws the code "wrong-passphrase" if the
 * passphrase, which may be empty, does not decrypt the file.
 */
export function readCertificatesAndKeys(bytes: Buffer, passphrase: string): CertificatesAndKeys {
  const text = decodeLeniently(bytes)
  const binary = bytes[0] === SEQUENCE_BYTE && /[^\P{Cc}\s]/u.test(text)
  if (binary) return fromBinary(bytes, passphrase)
  if (text.includes('-----BEGIN ')) return fromPem(withPlainCertificates(text), passphrase)
  // Secret stores return a PFX as base64, and Kubernetes holds PEM that way.
  const base64 = text.replace(/\s+/g, '')
  if (/^(M[A-I]|LS0t)[A-Za-z0-9+/]+=*$/.test(base64))
    return readCertificatesAndKeys(Buffer.from(base64, 'base64'), passphrase)
  if (bytes.subarray(0, 4).toString('hex') === 'feedfeed')
    throw new Error('it is a JKS store; convert it with keytool -importkeystore -deststoretype PKCS12')
  if (text.slice(0, 2).includes('\0')) throw new Error(NOT_TEXT)
  throw new Error(text.trim() === '' ? 'it is empty' : 'it is not PEM, DER or PKCS#12')
}

function fromPem(text: string, passphrase: string): CertificatesAndKeys {
  const fromPkcs7 = decodePem('PKCS7', text).flatMap((bytes) => pkcs7Certificates(der.decodeBer(bytes)))
  const certificates = [...parseCertificates(text), ...fromPkcs7]
  if (certificates.length === 0 && text.includes('BEGIN TRUSTED CERTIFICATE'))
    throw new Error('its certificate is marked as not trusted for servers; to drop that, run: openssl x509 -in FILE')
  const keys = [...text.matchAll(KEY_START)].map(({ 0: start, index }) => {
    const last = start.replace('BEGIN', 'END')
    const end = text.indexOf(last, index)
    if (end < 0) throw new Error('its private key is cut short')
    return parsePrivateKey(text.slice(index, end + last.length), passphrase)
  })
  if (certificates.length + keys.length > 0) return { certificates, keys }
  if (text.includes('CERTIFICATE REQUEST-')) throw new Error('it is a certificate request, not a certificate')
  throw new Error('it holds no certificate and no private key')
}

function fromBinary(bytes: Buffer, passphrase: string): CertificatesAndKeys {
  const whole = der.decodeBer(bytes)
  const [first, second] = der.itemsOf(whole)
  if (der.is(first, der.Type.OID)) return { certificates: pkcs7Certificates(whole), keys: [] }
  if (der.is(first, der.Type.INTEGER)) {
    return der.numberOf(first) === 3
      ? readPkcs12(whole, passphrase)
      : { certificates: [], keys: [plainKey(bytes, second)] }
  }
  if (der.is(second, der.Type.OCTETSTRING))
    return { certificates: [], keys: [decryptKey(whole, { utf8: passphrase, utf16: passphrase })] }
  return { certificates: [certificateFromDer(bytes)], keys: [] }
}

/** The certificates of a .p7b file, in which Windows CAs return a chain. */
function pkcs7Certificates(contentInfo: der.Element): Certificate[] {
  const [signedData] = der.itemsOf(der.itemsOf(contentInfo)[1])
  const list = der.itemsOf(signedData).find((field) => der.isTagged(field, 0))
  return der.itemsOf(list).map((certificate) => certificateFromDer(der.encode(certificate)))
}

/** The three formats differ in their second field. */
function plainKey(key: Buffer, second: der.Element | undefined): KeyObject {
  const withoutAlgorithm = der.is(second, der.Type.INTEGER) ? 'pkcs1' : 'sec1'
  const type = der.is(second, der.Type.SEQUENCE) ? 'pkcs8' : withoutAlgorithm
  try {
    return createPrivateKey({ key, format: 'der', type })
  } catch (cause) {
    throw new Error('its private key is damaged', { cause })
  }
}
