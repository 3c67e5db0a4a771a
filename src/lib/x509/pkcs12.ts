import type { KeyObject } from 'node:crypto'
import { type Certificate, certificateFromDer } from './certificate.js'
import * as der from './der.js'
import { wrongPassphrase } from './keys.js'
import { decrypt, decryptKey, isMacValid, keyFromPkcs8, type Password, passwordVariants } from './pbe.js'
import { PKCS12 } from './trust-store.js'

/** What a file holds, in no particular order. */
export interface CertificatesAndKeys {
  certificates: Certificate[]
  keys: KeyObject[]
}

/** An OID followed by its tagged value, as in a ContentInfo or a bag. */
function typedValue(element: der.Element | undefined): [oid: string, value: der.Element] {
  const [id, wrapper] = der.itemsOf(element)
  return [der.oidOf(id), der.required(der.itemsOf(wrapper)[0])]
}

function bagsOf(contentInfo: der.Element, password: Password): der.Element[] {
  const [type, content] = typedValue(contentInfo)
  if (type === PKCS12.data) return der.itemsOf(der.decodeBer(der.joinedBytesOf(content)))
  if (type !== PKCS12.encryptedData) throw new Error('it is encrypted to a public key, not with a password')
  const [, algorithm, encrypted] = der.itemsOf(der.itemsOf(content)[1])
  return der.itemsOf(decrypt(algorithm, encrypted, password))
}

/** node-forge's own reader fails on passwords outside ASCII, and does not keep a certificate's bytes. */
export function readPkcs12(pfx: der.Element, passphrase: string): CertificatesAndKeys {
  const [, safe, macData] = der.itemsOf(pfx)
  const [type, wrapped] = typedValue(safe)
  if (type !== PKCS12.data) throw new Error('it is signed with a public key, not with a password')
  const content = der.joinedBytesOf(wrapped)
  const password = passwordVariants(passphrase).find((variant) => !macData || isMacValid(macData, content, variant))
  if (!password) throw wrongPassphrase()

  const found: CertificatesAndKeys = { certificates: [], keys: [] }
  const bags = der.itemsOf(der.decodeBer(content)).flatMap((contentInfo) => bagsOf(contentInfo, password))
  for (const [kind, value] of bags.map(typedValue)) {
    if (kind === PKCS12.keyBag) found.keys.push(keyFromPkcs8(value))
    if (kind === PKCS12.shroudedKeyBag) found.keys.push(decryptKey(value, password))
    if (kind !== PKCS12.certificateBag) continue
    const [format, certificate] = typedValue(value)
    if (format === PKCS12.x509Certificate) found.certificates.push(certificateFromDer(der.joinedBytesOf(certificate)))
  }
  return found
}
