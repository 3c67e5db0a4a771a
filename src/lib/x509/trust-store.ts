import type { Certificate } from './certificate.js'
import * as der from './der.js'
import { ANY_USAGE } from './extensions.js'

export const PKCS12 = {
  data: '1.2.840.113549.1.7.1',
  encryptedData: '1.2.840.113549.1.7.6',
  keyBag: '1.2.840.113549.1.12.10.1.1',
  shroudedKeyBag: '1.2.840.113549.1.12.10.1.2',
  certificateBag: '1.2.840.113549.1.12.10.1.3',
  x509Certificate: '1.2.840.113549.1.9.22.1',
}
const FRIENDLY_NAME = '1.2.840.113549.1.9.20'
// Java ignores a certificate without a key unless it is marked as trusted for some usage.
const JAVA_TRUSTED_USAGE = '2.16.840.1.113894.746875.1.1'

const wrapped = (oid: string, content: der.Element, ...rest: der.Element[]): der.Element =>
  der.sequence(der.oid(oid), der.tagged(0, [content]), ...rest)
const data = (items: der.Element[]): der.Element => wrapped(PKCS12.data, der.octets(der.encode(der.sequence(...items))))
const attribute = (oid: string, value: der.Element): der.Element => der.sequence(der.oid(oid), der.set(value))

function bagOf(certificate: Certificate): der.Element {
  // Java keeps one entry for each alias, so each CA of a bundle needs its own.
  const alias = { ...der.utf8(`kubelet-ca-${certificate.fingerprint.slice(0, 16)}`), type: der.Type.BMPSTRING }
  const attributes = der.set(attribute(JAVA_TRUSTED_USAGE, der.oid(ANY_USAGE)), attribute(FRIENDLY_NAME, alias))
  return wrapped(PKCS12.certificateBag, wrapped(PKCS12.x509Certificate, der.octets(certificate.der)), attributes)
}

/** PKCS#12 (RFC 7292) with no password, as it holds nothing secret. The same bundle always gives the same bytes. */
export function toTrustStore(certificates: readonly Certificate[]): Buffer {
  return der.encode(der.sequence(der.unsigned(Buffer.of(3)), data([data(certificates.map(bagOf))])))
}
