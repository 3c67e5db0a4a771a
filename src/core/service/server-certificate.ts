import { createSecureContext, type SecureContextOptions } from 'node:tls'
import { InputError, messageOf } from '../../lib/errors.js'
import { day, printable } from '../../lib/text.js'
import { type Certificate, matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { keyToPem, parsePrivateKey } from '../../lib/x509/keys.js'
import { looksLikeKey } from '../folder/ca-store.js'
import { readPemFile } from '../folder/pem-file.js'
import { cachedUntilChanged } from './file-stamp.js'

export interface KeyPair {
  /** Both in PEM. `cert` holds the leaf, followed by the rest of the chain. */
  key: string
  cert: string
  leaf: Certificate
}

export const tlsOptions = ({ key, cert }: KeyPair): SecureContextOptions => ({ key, cert, minVersion: 'TLSv1.2' })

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
  const pair = { key: keyToPem(key), cert: toPem([leaf, ...chain]), leaf }
  // Throws if OpenSSL rejects the pair, as it does a short key.
  createSecureContext(tlsOptions(pair))
  return pair
}
