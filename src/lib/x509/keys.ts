import { createPrivateKey, generateKeyPair, type KeyObject } from 'node:crypto'
import { promisify } from 'node:util'
import { CertletError } from '../errors.js'

export const KEY_TYPES = ['p256', 'p384', 'rsa2048', 'rsa3072', 'rsa4096'] as const
export type KeyType = (typeof KEY_TYPES)[number]

const CURVE_NAMES: Record<string, string> = { prime256v1: 'P-256', secp384r1: 'P-384', secp521r1: 'P-521' }

export async function generateKey(type: KeyType): Promise<KeyObject> {
  const generate = promisify(generateKeyPair)
  const size = Number(type.replace(/\D/g, ''))
  const publicKeyEncoding = { type: 'spki', format: 'pem' } as const
  const privateKeyEncoding = { type: 'pkcs8', format: 'pem' } as const
  // Encoded and parsed again, so that the key shares no lock with the job that made it. Node can deadlock if that job
  // is garbage-collected while the key is being exported.
  const { privateKey } = await (type.startsWith('rsa')
    ? generate('rsa', { modulusLength: size, publicKeyEncoding, privateKeyEncoding })
    : generate('ec', { namedCurve: `P-${size}`, publicKeyEncoding, privateKeyEncoding }))
  return createPrivateKey(privateKey)
}

/** The key's own type, or the nearest one that certlet makes. */
export function nearestKeyType(key: KeyObject): KeyType {
  const { modulusLength, namedCurve } = key.asymmetricKeyDetails ?? {}
  if (modulusLength === undefined) return namedCurve === 'secp384r1' || namedCurve === 'secp521r1' ? 'p384' : 'p256'
  if (modulusLength > 3072) return 'rsa4096'
  return modulusLength > 2048 ? 'rsa3072' : 'rsa2048'
}

/** PKCS#8. */
export function keyToPem(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString()
}

export function isEncryptedKey(pem: string): boolean {
  return /BEGIN ENCRYPTED PRIVATE KEY|Proc-Type: *4,ENCRYPTED/.test(pem)
}

/** Whether a file holds a PEM private key, in any encoding. */
export function holdsPemKey(bytes: Buffer): boolean {
  return bytes.toString('latin1').replaceAll('\0', '').includes('PRIVATE KEY-----')
}

export function wrongPassphrase(): CertletError {
  return new CertletError('wrong-passphrase', 'the passphrase does not open it', 'Check the passphrase.')
}

/** Reads PKCS#8, PKCS#1 or SEC 1. Its errors never quote the text. */
export function parsePrivateKey(pem: string, passphrase?: string): KeyObject {
  const encrypted = isEncryptedKey(pem)
  if (encrypted && passphrase === undefined) {
    throw new CertletError('key-encrypted', 'the key is encrypted', 'Decrypt it with: openssl pkey -in FILE')
  }
  // A key that has been through YAML or a web form comes indented, or with blank lines.
  const tidy = pem.trim().replace(/\s+/g, (gap) => (gap.includes('\n') ? '\n' : ' '))
  try {
    return createPrivateKey({ key: tidy.replace(/^DEK-Info:.*\n/m, '$&\n'), passphrase: passphrase ?? '' })
  } catch (cause) {
    if (encrypted) throw wrongPassphrase()
    throw new CertletError('bad-key', 'it is not a private key in PEM', 'Check it with: openssl pkey -noout -in FILE', {
      cause,
    })
  }
}

/** "ECDSA P-256", "RSA 2048". */
export function describeKey(key: KeyObject): string {
  const { modulusLength, namedCurve = 'with an unnamed curve' } = key.asymmetricKeyDetails ?? {}
  if (key.asymmetricKeyType === 'ec') return `ECDSA ${CURVE_NAMES[namedCurve] ?? namedCurve}`
  if (key.asymmetricKeyType === 'ed25519') return 'Ed25519'
  return `${key.asymmetricKeyType?.toUpperCase() ?? 'unknown'} ${modulusLength ?? ''}`.trim()
}

/** What `describeKey` returns for a key of this type. */
export const describeKeyType = (type: KeyType): string => type.replace(/^rsa/, 'RSA ').replace(/^p/, 'ECDSA P-')
