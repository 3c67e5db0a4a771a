import { createSecureContext, type SecureContextOptions } from 'node:tls'
import { CertletError, InputError, messageOf } from '../../lib/errors.js'
import { day, printable } from '../../lib/text.js'
import { type Certificate, matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { keyToPem, parsePrivateKey } from '../../lib/x509/keys.js'
import { looksLikeKey } from '../folder/ca-store.js'
import { readPemFile } from '../folder/pem-file.js'
import { cachedUntilChanged } from './file-stamp.js'
import { errorFields, type Log } from './log.js'

/** In PEM. `cert` holds the leaf, followed by the rest of the chain. */
export interface KeyPair {
  key: string
  cert: string
}

export const tlsOptions = (pair: KeyPair): SecureContextOptions => ({ ...pair, minVersion: 'TLSv1.2' })

function leafOf({ cert }: KeyPair): Certificate {
  const [leaf] = parseCertificates(cert)
  if (leaf) return leaf
  throw new CertletError('bad-certificate', 'the service has no certificate', 'Give one in PEM.')
}

/** The certificate that a server presents. While its source fails, the server keeps the last good one. */
export class ServerCertificate {
  leaf: Certificate
  #failure: string | undefined

  constructor(
    private pair: KeyPair,
    private readonly source: () => Promise<KeyPair>,
    private readonly apply: (options: SecureContextOptions) => void,
    private readonly log: Log,
  ) {
    this.leaf = leafOf(pair)
  }

  /** Never throws. */
  async refresh(): Promise<void> {
    try {
      const pair = await this.source()
      if (pair.cert !== this.pair.cert) {
        const leaf = leafOf(pair)
        this.apply(tlsOptions(pair))
        this.pair = pair
        this.leaf = leaf
        this.log('info', 'certificate-changed', { serial: leaf.serial, issuer: leaf.issuer, notAfter: leaf.notAfter })
      }
      this.#failure = undefined
    } catch (error) {
      if (messageOf(error) !== this.#failure) this.log('error', 'certificate-kept', errorFields(error))
      this.#failure = messageOf(error)
    }
  }
}

const HINT = 'Give --tls-cert a valid certificate in PEM, followed by its chain, and --tls-key its unencrypted key.'

/** Reads --tls-cert and --tls-key, and again when they change. Throws while they are not a usable pair. */
export function certificateFromFiles(certFile: string, keyFile: string): () => Promise<KeyPair> {
  if (looksLikeKey(keyFile)) throw new InputError('bad-tls', '--tls-key takes the path of a key, not the key', HINT)
  const read = cachedUntilChanged([certFile, keyFile], () => {
    try {
      return readPair(certFile, keyFile)
    } catch (cause) {
      const message = printable(`cannot serve ${certFile} with ${keyFile}: ${messageOf(cause)}`)
      throw new InputError('bad-tls', message, HINT, { cause })
    }
  })
  return async () => read()
}

function readPair(certFile: string, keyFile: string): KeyPair {
  const [leaf, ...chain] = parseCertificates(readPemFile(certFile))
  if (!leaf) throw new Error('there is no certificate in PEM')
  const key = parsePrivateKey(readPemFile(keyFile))
  if (!matchesKey(leaf, key)) throw new Error('the key does not match the first certificate')
  if (leaf.notAfter < new Date()) throw new Error(`the certificate expired on ${day(leaf.notAfter)}`)
  const pair = { key: keyToPem(key), cert: toPem([leaf, ...chain]) }
  // Throws if OpenSSL rejects the pair, as it does a short key.
  createSecureContext(tlsOptions(pair))
  return pair
}
