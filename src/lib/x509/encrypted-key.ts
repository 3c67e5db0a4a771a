import { createCipheriv, createPublicKey, type KeyObject, pbkdf2Sync, randomBytes } from 'node:crypto'
import * as der from './der.js'
import { decodePem, encodePem } from './pem.js'

export const PBES2 = '1.2.840.113549.1.5.13'
const PBKDF2 = '1.2.840.113549.1.5.12'
const HMAC_SHA256 = '1.2.840.113549.2.9'
const AES_256_CBC = '2.16.840.1.101.3.4.1.42'
// OWASP's figure for PBKDF2 with SHA-256. Node's key export is fixed at 2,048, and node-forge's is twenty times slower.
const ITERATIONS = 600_000

/** Encrypted PKCS#8, followed by the public key so that the key can be identified without the passphrase. */
export function encryptKey(key: KeyObject, passphrase: string): string {
  const salt = randomBytes(16)
  const iv = randomBytes(16)
  const cipher = createCipheriv('aes-256-cbc', pbkdf2Sync(passphrase, salt, ITERATIONS, 32, 'sha256'), iv)
  const encrypted = Buffer.concat([cipher.update(key.export({ type: 'pkcs8', format: 'der' })), cipher.final()])
  const count = Buffer.alloc(3)
  count.writeUIntBE(ITERATIONS, 0, 3)
  const derivation = der.sequence(der.octets(salt), der.unsigned(count), der.sequence(der.oid(HMAC_SHA256), der.NULL))
  const scheme = der.sequence(
    der.sequence(der.oid(PBKDF2), derivation),
    der.sequence(der.oid(AES_256_CBC), der.octets(iv)),
  )
  const info = der.sequence(der.sequence(der.oid(PBES2), scheme), der.octets(encrypted))
  const publicKey = createPublicKey(key).export({ type: 'spki', format: 'pem' })
  return `${encodePem('ENCRYPTED PRIVATE KEY', der.encode(info))}${publicKey}`
}

/** The public key that `encryptKey` appended. Undefined for a file that another tool wrote. */
export function appendedPublicKey(pem: string): KeyObject | undefined {
  const [key] = decodePem('PUBLIC KEY', pem)
  return key && createPublicKey({ key, format: 'der', type: 'spki' })
}
