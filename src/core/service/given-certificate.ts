import { createSecureContext } from 'node:tls'
import { InputError, messageOf } from '../../lib/errors.js'
import { day, printable } from '../../lib/text.js'
import { matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { keyToPem, parsePrivateKey } from '../../lib/x509/keys.js'
import { looksLikeKey } from '../folder/ca-store.js'
import { readPemFile } from '../folder/pem-file.js'
import { whenChanged } from './file-stamp.js'
import { type KeyPair, tlsOptions } from './shown-certificate.js'

const HINT = 'Give --tls-cert a valid certificate in PEM, followed by its chain, and --tls-key its unencrypted key.'

/** The operator's own pair, read again when it changes. Throws while the files are not a usable pair. */
export function givenCertificate(certFile: string, keyFile: string): () => Promise<KeyPair> {
  if (looksLikeKey(keyFile)) throw new InputError('bad-tls', '--tls-key takes the path of a key, not the key', HINT)
  const read = whenChanged([certFile, keyFile], () => {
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
  if (!matchesKey(leaf, key)) throw new Error("the key is not the first certificate's")
  if (leaf.notAfter < new Date()) throw new Error(`the certificate expired on ${day(leaf.notAfter)}`)
  const pair = { key: keyToPem(key), cert: toPem([leaf, ...chain]) }
  // OpenSSL has demands of its own, such as the size of a key.
  createSecureContext(tlsOptions(pair))
  return pair
}
