// The password-based schemes of PKCS#5 and PKCS#12, for reading only.
import { createDecipheriv, createHmac, pbkdf2Sync } from 'node:crypto'
import forge from 'node-forge'
import * as der from './der.js'
import { PBES2, PBKDF2 } from './encrypted-key.js'
import { wrongPassphrase } from './keys.js'

/** PBES2 takes a password as UTF-8; the older schemes take it as UTF-16, of which there is more than one reading. */
export interface Password {
  text: string
  /** Null is no password at all, which differs from an empty one. */
  wide: string | null
}

type Hash = 'sha1' | 'sha256' | 'sha384' | 'sha512'

const HASHES: Record<string, Hash> = {
  '1.3.14.3.2.26': 'sha1',
  '2.16.840.1.101.3.4.2.1': 'sha256',
  '2.16.840.1.101.3.4.2.2': 'sha384',
  '2.16.840.1.101.3.4.2.3': 'sha512',
}
const HMACS: Record<string, Hash> = {
  '1.2.840.113549.2.7': 'sha1',
  '1.2.840.113549.2.9': 'sha256',
  '1.2.840.113549.2.10': 'sha384',
  '1.2.840.113549.2.11': 'sha512',
}
type Cipher = [name: string, keyBytes: number]
const PBES2_CIPHERS: Record<string, Cipher> = {
  '2.16.840.1.101.3.4.1.2': ['aes-128-cbc', 16],
  '2.16.840.1.101.3.4.1.22': ['aes-192-cbc', 24],
  '2.16.840.1.101.3.4.1.42': ['aes-256-cbc', 32],
  '1.2.840.113549.3.7': ['des-ede3-cbc', 24],
}
const PKCS12_CIPHERS: Record<string, Cipher> = {
  '1.2.840.113549.1.12.1.3': ['des-ede3-cbc', 24],
  '1.2.840.113549.1.12.1.4': ['des-ede-cbc', 16],
  '1.2.840.113549.1.12.1.5': ['rc2', 16],
  '1.2.840.113549.1.12.1.6': ['rc2', 5],
}
const PURPOSE = { key: 1, iv: 2, mac: 3 }
const MAX_ITERATIONS = 2_000_000

export function readingsOf(text: string): Password[] {
  // OpenSSL before 1.1 widened each byte of the UTF-8.
  const readings = text === '' ? ['', null] : new Set([text, Buffer.from(text).toString('latin1')])
  return [...readings].map((wide) => ({ text, wide }))
}

function known<T>(table: Record<string, T>, id: der.Element | undefined): T {
  const found = table[der.oidOf(id)]
  if (found === undefined) throw new Error(`it is protected by an algorithm that certlet lacks (${der.oidOf(id)})`)
  return found
}

function countOf(element: der.Element | undefined): number {
  const count = element ? der.numberOf(element) : 1
  if (count < 1 || count > MAX_ITERATIONS) throw new Error('its iteration count is not from 1 to 2,000,000')
  return count
}

/** RFC 7292, appendix B. `parameters` are the salt and the iteration count. */
function derive({ wide }: Password, parameters: der.Element[], purpose: number, length: number, hash: Hash): Buffer {
  const [salt, count] = parameters
  const saltBytes = forge.util.createBuffer(der.bytesOf(salt).toString('latin1'))
  const key = forge.pkcs12.generateKey(wide, saltBytes, purpose, countOf(count), length, forge.md[hash].create())
  return Buffer.from(key.getBytes(), 'latin1')
}

export function macHolds(macData: der.Element, content: Buffer, password: Password): boolean {
  const [digestInfo, ...parameters] = der.itemsOf(macData)
  const [algorithm, digest] = der.itemsOf(digestInfo)
  const hash = known(HASHES, der.itemsOf(algorithm)[0])
  const key = derive(password, parameters, PURPOSE.mac, forge.md[hash].create().digestLength, hash)
  return createHmac(hash, key).update(content).digest().equals(der.bytesOf(digest))
}

export function decrypt(algorithm: der.Element | undefined, sealed: Buffer, password: Password): Buffer {
  const [id, parameters] = der.itemsOf(algorithm)
  if (der.oidOf(id) !== PBES2) {
    const [name, keyBytes] = known(PKCS12_CIPHERS, id)
    const key = derive(password, der.itemsOf(parameters), PURPOSE.key, keyBytes, 'sha1')
    return decipher(name, key, derive(password, der.itemsOf(parameters), PURPOSE.iv, 8, 'sha1'), sealed)
  }
  const [[derivation, settings] = [], [cipher, iv] = []] = der.itemsOf(parameters).map(der.itemsOf)
  known({ [PBKDF2]: true }, derivation)
  const [name, keyBytes] = known(PBES2_CIPHERS, cipher)
  const [salt, count, ...optional] = der.itemsOf(settings)
  const hmac = optional.find((field) => der.is(field, der.Type.SEQUENCE))
  const hash = hmac ? known(HMACS, der.itemsOf(hmac)[0]) : 'sha1'
  const key = pbkdf2Sync(password.text, der.bytesOf(salt), countOf(count), keyBytes, hash)
  return decipher(name, key, der.bytesOf(iv), sealed)
}

function decipher(name: string, key: Buffer, iv: Buffer, sealed: Buffer): Buffer {
  if (name === 'rc2') {
    // Node's OpenSSL 3 has no RC2, with which OpenSSL 1.1 and older Java encrypt certificates.
    const rc2 = forge.rc2.createDecryptionCipher(key.toString('latin1'), key.length * 8)
    rc2.start(iv.toString('latin1'))
    rc2.update(forge.util.createBuffer(sealed.toString('latin1')))
    if (!rc2.finish()) throw wrongPassphrase()
    return Buffer.from(rc2.output.getBytes(), 'latin1')
  }
  const cipher = createDecipheriv(name, key, iv)
  try {
    return Buffer.concat([cipher.update(sealed), cipher.final()])
  } catch {
    throw wrongPassphrase()
  }
}
