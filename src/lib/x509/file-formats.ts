import { createPrivateKey, type KeyObject } from 'node:crypto'
import { decodeText } from '../text.js'
import { type Certificate, certificateFromDer, parseCertificates } from './certificate.js'
import * as der from './der.js'
import { parsePrivateKey } from './keys.js'
import { decodePem } from './pem.js'
import { type CertificatesAndKeys, decodeBer, readPkcs12, unshroud } from './pkcs12.js'
import { withPlainCertificates } from './trusted-pem.js'

const SEQUENCE_BYTE = 0x30
const KEY_START = /-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----/g

/**
 * The certificates and keys in PEM, DER, PKCS#7 or PKCS#12, told apart by content.
 * Throws the code "wrong-passphrase" if the passphrase, which may be empty, does not open them.
 */
export function readCertificatesAndKeys(bytes: Buffer, passphrase: string): CertificatesAndKeys {
  const text = decodeText(bytes)
  const binary = bytes[0] === SEQUENCE_BYTE && /[^\P{Cc}\s]/u.test(text)
  if (binary) return fromBinary(bytes, passphrase)
  if (text.includes('-----BEGIN ')) return fromPem(withPlainCertificates(text), passphrase)
  // As secret stores hand out a PFX, and as Kubernetes holds PEM.
  const base64 = text.replace(/\s+/g, '')
  if (/^(M[A-I]|LS0t)[A-Za-z0-9+/]+=*$/.test(base64))
    return readCertificatesAndKeys(Buffer.from(base64, 'base64'), passphrase)
  if (bytes.subarray(0, 4).toString('hex') === 'feedfeed')
    throw new Error('it is a JKS store; convert it with keytool -importkeystore -deststoretype PKCS12')
  throw new Error(text.trim() === '' ? 'it is empty' : 'it is not PEM, DER or PKCS#12')
}

function fromPem(text: string, passphrase: string): CertificatesAndKeys {
  const stores = decodePem('PKCS7', text).flatMap((bytes) => storedCertificates(decodeBer(bytes)))
  const certificates = [...parseCertificates(text), ...stores]
  if (certificates.length === 0 && text.includes('BEGIN TRUSTED CERTIFICATE'))
    throw new Error(
      'its certificate is marked as not trusted for servers; to drop the mark, run: openssl x509 -in FILE',
    )
  const keys = [...text.matchAll(KEY_START)].map(({ 0: start, index }) => {
    const last = start.replace('BEGIN', 'END')
    const end = text.indexOf(last, index)
    if (end < 0) throw new Error('its private key is cut short')
    return parsePrivateKey(text.slice(index, end + last.length), passphrase)
  })
  if (certificates.length + keys.length > 0) return { certificates, keys }
  throw new Error(
    text.includes('CERTIFICATE REQUEST-')
      ? 'it is a request, not the certificate that answers it'
      : 'it holds no certificate and no private key',
  )
}

function fromBinary(bytes: Buffer, passphrase: string): CertificatesAndKeys {
  const whole = decodeBer(bytes)
  const [first, second] = der.itemsOf(whole)
  if (der.is(first, der.Type.OID)) return { certificates: storedCertificates(whole), keys: [] }
  if (der.is(first, der.Type.INTEGER)) {
    return der.numberOf(first) === 3 ? readPkcs12(whole, passphrase) : { certificates: [], keys: [plainKey(bytes)] }
  }
  if (der.is(second, der.Type.OCTETSTRING))
    return { certificates: [], keys: [unshroud(whole, { text: passphrase, wide: passphrase })] }
  return { certificates: [certificateFromDer(bytes)], keys: [] }
}

/** Of a .p7b file, in which Windows CAs return a chain. */
function storedCertificates(contentInfo: der.Element): Certificate[] {
  const [signedData] = der.itemsOf(der.itemsOf(contentInfo)[1])
  const list = der.itemsOf(signedData).find((field) => der.isTagged(field, 0))
  return der.itemsOf(list).map((certificate) => certificateFromDer(der.encode(certificate)))
}

function plainKey(key: Buffer): KeyObject {
  const [, second] = der.itemsOf(decodeBer(key))
  const type = der.is(second, der.Type.SEQUENCE) ? 'pkcs8' : der.is(second, der.Type.INTEGER) ? 'pkcs1' : 'sec1'
  try {
    return createPrivateKey({ key, format: 'der', type })
  } catch (cause) {
    throw new Error('its private key is damaged', { cause })
  }
}
