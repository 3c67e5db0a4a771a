// Keeps secrets out of whatever records a script or its reply, such as sudo's log. templates/node/seal.sh is the other
// end. Each side makes a P-256 key for one message, and their ECDH secret is the password of `openssl enc`, which is
// what OpenSSL 1.0.2 to 3 and LibreSSL have in common. The transport, not the cipher, guards against changes.
import {
  createCipheriv,
  createDecipheriv,
  createPublicKey,
  diffieHellman,
  type KeyObject,
  randomBytes,
} from 'node:crypto'
import forge from 'node-forge'
import { generateKey } from '../../lib/x509/keys.js'
import { badReply, type Reply } from './reply.js'
import { assignments, type Parameters } from './script.js'

const CIPHER = 'aes-256-cbc'
const SALTED = Buffer.from('Salted__')
const SALT_BYTES = 8
const KEY_BYTES = 32
const IV_BYTES = 16

// The library's types leave this part out.
const { pbe } = forge as unknown as {
  pbe: { opensslDeriveBytes(password: string, salt: string, length: number, digest: forge.md.MessageDigest): string }
}

/** The operator's side of one sealed message. */
export class OneTimeKey {
  private constructor(private readonly key: KeyObject) {}

  static async generate(): Promise<OneTimeKey> {
    return new OneTimeKey(await generateKey('p256'))
  }

  get publicPem(): string {
    return createPublicKey(this.key).export({ type: 'spki', format: 'pem' }).toString()
  }

  /** Seals to the key that the node offers in its reply. The result is base64, in the short lines that openssl reads. */
  seal(offer: Reply, text: string): string {
    const salt = randomBytes(SALT_BYTES)
    const cipher = createCipheriv(CIPHER, ...this.#keyAndIv(offer, salt))
    const sealed = Buffer.concat([SALTED, salt, cipher.update(text), cipher.final()])
    return sealed.toString('base64').replace(/.{64}(?=.)/g, '$&\n')
  }

  /** What the node's say_secret printed. A node without openssl does not seal it. */
  secretIn(reply: Reply, section: string): string | undefined {
    const text = reply.text(section)
    if (text === undefined || !reply.has('sealing-key')) return text
    const salted = Buffer.from(text, 'base64').subarray(SALTED.length)
    const decipher = createDecipheriv(CIPHER, ...this.#keyAndIv(reply, salted.subarray(0, SALT_BYTES)))
    try {
      return Buffer.concat([decipher.update(salted.subarray(SALT_BYTES)), decipher.final()]).toString()
    } catch {
      throw badReply('what it sealed does not open')
    }
  }

  /** As `openssl enc -md sha256` takes them from a password (EVP_BytesToKey). This password is random, so one round does. */
  #keyAndIv(reply: Reply, salt: Buffer): [key: Buffer, iv: Buffer] {
    const password = this.#agree(reply).toString('base64')
    const derived = pbe.opensslDeriveBytes(
      password,
      salt.toString('latin1'),
      KEY_BYTES + IV_BYTES,
      forge.md.sha256.create(),
    )
    const bytes = Buffer.from(derived, 'latin1')
    return [bytes.subarray(0, KEY_BYTES), bytes.subarray(KEY_BYTES)]
  }

  #agree(reply: Reply): Buffer {
    try {
      const publicKey = createPublicKey(reply.text('sealing-key') ?? '')
      return diffieHellman({ privateKey: this.key, publicKey })
    } catch {
      throw badReply('its one-time key is no P-256 key')
    }
  }
}

/** What a script gets in place of its secret parameters. The node knows by the mark that it has opened them. */
export async function sealParameters(offer: Reply, secrets: Parameters, mark: string): Promise<Parameters> {
  const holder = offer.text('key-holder') ?? ''
  if (!/^\d+:\d+:\w*$/.test(holder)) throw badReply('it names no process that holds its one-time key')
  const key = await OneTimeKey.generate()
  return { key_holder: holder, peer_key: key.publicPem, sealed: key.seal(offer, `: ${mark}\n${assignments(secrets)}`) }
}
