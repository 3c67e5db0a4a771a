import { createPrivateKey, createPublicKey, type KeyObject, sign } from 'node:crypto'
import ssh2 from 'ssh2'
import { tryOr } from '../../errors.js'
import { keyLine, readFields, writeFields } from './wire.js'

const OPENSSH_KEY = /-----BEGIN OPENSSH PRIVATE KEY-----([^-]+)-----END/
const MAGIC = 'openssh-key-v1\0'
const CURVE_HASHES: Record<string, string> = { prime256v1: 'sha256', secp384r1: 'sha384', secp521r1: 'sha512' }

/** What a key file shows without its passphrase. */
export function inspectKey(text: string): { encrypted: boolean; publicKey: string | undefined } {
  const body = OPENSSH_KEY.exec(text)?.[1]
  if (!body) return { encrypted: /ENCRYPTED|^Encryption: (?!none)/m.test(text), publicKey: publicKeyIn(text) }
  // The cipher, the key derivation and its options; then a count of keys, which is always 1, and the public key.
  const data = Buffer.from(body, 'base64').subarray(MAGIC.length)
  const header = readFields(data, 3)
  const [blob] = readFields(data.subarray(writeFields(header).length + 4), 1)
  return { encrypted: header[0]?.toString() !== 'none', publicKey: blob && keyLine(blob) }
}

/** The key in the text of a .pub file. */
export function publicKeyIn(text: string): string | undefined {
  const blob = /^\s*(?:ssh|ecdsa|sk)-\S+\s+(AAAA\S+)/.exec(text)?.[1]
  return blob && keyLine(Buffer.from(blob, 'base64'))
}

/** Undefined if the passphrase is wrong, or the text is no private key. */
export function readPrivateKey(text: string, passphrase: string | undefined): KeyObject | undefined {
  return tryOr(undefined, () => {
    // node:crypto reads PKCS#1, SEC 1 and PKCS#8. ssh2 reads OpenSSH's and PuTTY's own formats.
    if (!/OPENSSH PRIVATE KEY|^PuTTY/.test(text)) return createPrivateKey({ key: text, passphrase: passphrase ?? '' })
    const [parsed] = [ssh2.utils.parseKey(text, passphrase)].flat()
    return !parsed || parsed instanceof Error ? undefined : createPrivateKey(parsed.getPrivatePEM())
  })
}

export function publicKeyOf(key: KeyObject): string | undefined {
  if (!['rsa', 'ec', 'ed25519'].includes(key.asymmetricKeyType ?? '')) return undefined
  const { kty, crv = '', e, n, x, y } = createPublicKey(key).export({ format: 'jwk' })
  const bytes = (value = '') => Buffer.from(value, 'base64url')
  if (kty === 'RSA') return keyLine(writeFields(['ssh-rsa', positive(bytes(e)), positive(bytes(n))]))
  if (kty === 'OKP') return keyLine(writeFields(['ssh-ed25519', bytes(x)]))
  const curve = crv.replace('P-', 'nistp')
  return keyLine(writeFields([`ecdsa-sha2-${curve}`, curve, Buffer.concat([Buffer.of(4), bytes(x), bytes(y)])]))
}

/** `rsaHash` is the one agreed with the server. Other types of key have theirs fixed. */
export function signWith(key: KeyObject, data: Buffer, rsaHash: string | undefined): Buffer {
  const hash = key.asymmetricKeyType === 'rsa' ? rsaHash : CURVE_HASHES[key.asymmetricKeyDetails?.namedCurve ?? '']
  return sign(hash, data, key)
}

function positive(number: Buffer): Buffer {
  return (number[0] ?? 0) & 0x80 ? Buffer.concat([Buffer.of(0), number]) : number
}
