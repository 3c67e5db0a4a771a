// Reads PKCS#12 files and encrypted PKCS#8 keys. node-forge does the password-based encryption.

import { createHmac, createPrivateKey, type KeyObject, pbkdf2Sync } from 'node:crypto'
import forge from 'node-forge'
import { tryOr } from '../errors.js'
import { type Certificate, certificateFromDer } from './certificate.js'
import * as der from './der.js'
import { PBES2 } from './encrypted-key.js'
import { wrongPassphrase } from './keys.js'
import { PKCS12 } from './trust-store.js'

/** PBES2 takes a password as UTF-8. The older schemes take UTF-16, which tools have derived in different ways. */
interface Password {
  utf8: string
  /** Null is no password at all, which differs from an empty one. */
  utf16: string | null
}

type Cipher = Pick<forge.cipher.BlockCipher, 'update' | 'finish' | 'output'>

/** The part of node-forge that its type declarations leave out. */
interface ForgePbe {
  maxIterations: number
  getCipher(oid: string, parameters: der.Element, password: string | null): Cipher
}

const MAX_ITERATIONS = 2_000_000
const { pbe } = forge.pki as unknown as { pbe: ForgePbe }
pbe.maxIterations = MAX_ITERATIONS

// node-forge's PBES2 would run PBKDF2 in JavaScript, which is twenty times slower than node:crypto.
Object.assign(forge.pkcs5, {
  pbkdf2: (password: string, salt: string, count: number, length: number, { algorithm }: forge.md.MessageDigest) =>
    pbkdf2Sync(password, Buffer.from(salt, 'latin1'), count, length, algorithm).toString('latin1'),
})

const TWO_KEY_3DES = '1.2.840.113549.1.12.1.4'
const RC2_128 = '1.2.840.113549.1.12.1.5'
const MAC_HASHES = ['sha1', 'sha256', 'sha384', 'sha512'] as const
/** RFC 7292, appendix B.3. */
const PURPOSE = { key: 1, iv: 2, mac: 3 }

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
  const [, ...encrypted] = der.itemsOf(der.itemsOf(content)[1])
  return der.itemsOf(decrypt(encrypted, password))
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

function passwordVariants(utf8: string): Password[] {
  // OpenSSL before 1.1 made one UTF-16 character of each UTF-8 byte.
  const variants = utf8 === '' ? ['', null] : new Set([utf8, Buffer.from(utf8).toString('latin1')])
  return [...variants].map((utf16) => ({ utf8, utf16 }))
}

function isMacValid(macData: der.Element, content: Buffer, password: Password): boolean {
  const [digestInfo, ...saltAndCount] = der.itemsOf(macData)
  const [algorithm, digest] = der.itemsOf(digestInfo)
  const oid = der.oidOf(der.itemsOf(algorithm)[0])
  const hash = MAC_HASHES.find((name) => forge.pki.oids[name] === oid)
  if (!hash) throw unsupported(oid)
  const md = forge.md[hash].create()
  const key = Buffer.from(deriveKey(password, saltAndCount, PURPOSE.mac, md.digestLength, md), 'latin1')
  return createHmac(hash, key).update(content).digest().equals(der.bytesOf(digest))
}

/** Reads an EncryptedPrivateKeyInfo. */
export function decryptKey(info: der.Element, password: Password): KeyObject {
  return keyFromPkcs8(decrypt(der.itemsOf(info), password))
}

const keyFromPkcs8 = (info: der.Element): KeyObject =>
  createPrivateKey({ key: der.encode(info), format: 'der', type: 'pkcs8' })

/** Decrypts a SEQUENCE. */
function decrypt([algorithm, encrypted]: der.Element[], password: Password): der.Element {
  const [scheme, parameters] = der.itemsOf(algorithm)
  const cipher = cipherFor(der.oidOf(scheme), der.required(parameters), password)
  cipher.update(forge.util.createBuffer(der.joinedBytesOf(encrypted).toString('latin1')))
  // A wrong password sometimes gives valid padding around random bytes.
  const element = cipher.finish() && tryOr(false, () => der.decodeBer(Buffer.from(cipher.output.getBytes(), 'latin1')))
  if (element && der.is(element, der.Type.SEQUENCE)) return element
  throw wrongPassphrase()
}

function cipherFor(scheme: string, parameters: der.Element, password: Password): Cipher {
  if (scheme === TWO_KEY_3DES || scheme === RC2_128) return rareCipher(scheme, der.itemsOf(parameters), password)
  const saltAndCount = scheme === PBES2 ? der.itemsOf(der.itemsOf(parameters)[0])[1] : parameters
  checkedCount(der.itemsOf(saltAndCount)[1])
  try {
    return pbe.getCipher(scheme, parameters, scheme === PBES2 ? password.utf8 : password.utf16)
  } catch (error) {
    throw unsupported((error as { oid?: string }).oid ?? scheme)
  }
}

/** node-forge has the parts of these two schemes, but `getCipher` does not offer them. */
function rareCipher(scheme: string, saltAndCount: der.Element[], password: Password): Cipher {
  const key = deriveKey(password, saltAndCount, PURPOSE.key, 16)
  const iv = deriveKey(password, saltAndCount, PURPOSE.iv, 8)
  if (scheme === RC2_128) return forge.rc2.startDecrypting(key, iv, null)
  const cipher = forge.cipher.createDecipher('3DES-CBC', key + key.slice(0, 8))
  cipher.start({ iv })
  return cipher
}

function deriveKey(
  { utf16 }: Password,
  [salt, count]: der.Element[],
  purpose: number,
  length: number,
  md: forge.md.MessageDigest = forge.md.sha1.create(),
): string {
  const saltBytes = forge.util.createBuffer(der.bytesOf(salt).toString('latin1'))
  return forge.pkcs12.generateKey(utf16, saltBytes, purpose, checkedCount(count), length, md).getBytes()
}

function checkedCount(element: der.Element | undefined): number {
  const count = element ? der.numberOf(element) : 1
  if (count < 1 || count > MAX_ITERATIONS) throw new Error('its iteration count is not from 1 to 2,000,000')
  return count
}

const unsupported = (oid: string) => new Error(`it is protected by an algorithm that certlet does not support (${oid})`)
