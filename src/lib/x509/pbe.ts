// Decrypts what PKCS#5 and PKCS#12 protect with a password, by node:crypto and node-forge.
import { createHmac, createPrivateKey, type KeyObject } from 'node:crypto'
import forge from 'node-forge'
import { codeOf } from '../errors.js'
import * as der from './der.js'
import { PBES2, PBKDF2 } from './encrypted-key.js'
import { wrongPassphrase } from './keys.js'

/** PBES2 takes a password as UTF-8. The older schemes take UTF-16, which tools have derived in different ways. */
export interface Password {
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

const TWO_KEY_3DES = '1.2.840.113549.1.12.1.4'
const RC2_128 = '1.2.840.113549.1.12.1.5'
const MAC_HASHES = ['sha1', 'sha256', 'sha384', 'sha512'] as const
/** RFC 7292, appendix B.3. */
const PURPOSE = { key: 1, iv: 2, mac: 3 }

export function passwordVariants(utf8: string): Password[] {
  // OpenSSL before 1.1 made one UTF-16 character of each UTF-8 byte.
  const variants = utf8 === '' ? ['', null] : new Set([utf8, Buffer.from(utf8).toString('latin1')])
  return [...variants].map((utf16) => ({ utf8, utf16 }))
}

export function isMacValid(macData: der.Element, content: Buffer, password: Password): boolean {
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
  const [algorithm, encrypted] = der.itemsOf(info)
  // node:crypto is twenty times faster than node-forge, but has no RC2.
  if (checkedScheme(algorithm) !== PBES2) return keyFromPkcs8(decrypt(algorithm, encrypted, password))
  const key = der.encode(der.sequence(der.required(algorithm), der.octets(der.joinedBytesOf(encrypted))))
  try {
    return createPrivateKey({ key, format: 'der', type: 'pkcs8', passphrase: password.utf8 })
  } catch (error) {
    throw codeOf(error) === 'ERR_OSSL_EVP_UNSUPPORTED' ? unsupported(PBES2) : wrongPassphrase()
  }
}

export const keyFromPkcs8 = (info: der.Element): KeyObject =>
  createPrivateKey({ key: der.encode(info), format: 'der', type: 'pkcs8' })

/** Decrypts a SEQUENCE. */
export function decrypt(
  algorithm: der.Element | undefined,
  encrypted: der.Element | undefined,
  password: Password,
): der.Element {
  const cipher = cipherFor(checkedScheme(algorithm), der.required(der.itemsOf(algorithm)[1]), password)
  cipher.update(forge.util.createBuffer(der.joinedBytesOf(encrypted).toString('latin1')))
  try {
    const element = cipher.finish() ? der.decodeBer(Buffer.from(cipher.output.getBytes(), 'latin1')) : undefined
    if (element && der.is(element, der.Type.SEQUENCE)) return element
  } catch {
    // A wrong password sometimes gives valid padding around random bytes.
  }
  throw wrongPassphrase()
}

function cipherFor(scheme: string, parameters: der.Element, password: Password): Cipher {
  if (scheme === TWO_KEY_3DES || scheme === RC2_128) return rareCipher(scheme, der.itemsOf(parameters), password)
  try {
    const text = scheme === PBES2 ? forge.util.encodeUtf8(password.utf8) : password.utf16
    return pbe.getCipher(scheme, parameters, text)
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

/** The OID of an encryption scheme, once its iteration count is known to be within the limit. */
function checkedScheme(algorithm: der.Element | undefined): string {
  const [id, parameters] = der.itemsOf(algorithm)
  const scheme = der.oidOf(id)
  const [derivation, settings] = scheme === PBES2 ? der.itemsOf(der.itemsOf(parameters)[0]) : [undefined, parameters]
  if (derivation && der.oidOf(derivation) !== PBKDF2) throw unsupported(der.oidOf(derivation))
  checkedCount(der.itemsOf(settings)[1])
  return scheme
}

function checkedCount(element: der.Element | undefined): number {
  const count = element ? der.numberOf(element) : 1
  if (count < 1 || count > MAX_ITERATIONS) throw new Error('its iteration count is not from 1 to 2,000,000')
  return count
}

const unsupported = (oid: string) => new Error(`it is protected by an algorithm that certlet does not support (${oid})`)
