// A service's own TLS certificate: from the CA that it signs with, or from --tls-cert.

import { createSecureContext, type SecureContextOptions } from 'node:tls'
import { SECOND } from '../../lib/duration.js'
import { InputError, messageOf } from '../../lib/errors.js'
import { day, printable } from '../../lib/text.js'
import { type Certificate, matchesKey, parseCertificates, toPem } from '../../lib/x509/certificate.js'
import { generateKey, keyToPem, parsePrivateKey } from '../../lib/x509/keys.js'
import { makeRequest } from '../../lib/x509/request.js'
import type { Authority } from '../authority/authority.js'
import { looksLikeKey } from '../folder/ca-store.js'
import type { ClusterFolder } from '../folder/folder.js'
import { ledgerEntry } from '../folder/ledger.js'
import { readPemFile } from '../folder/pem-file.js'
import { cachedUntilChanged } from './file-stamp.js'
import { errorFields, type Log } from './log.js'

const RETRY_MS = 10 * SECOND

export interface KeyPair {
  /** Both in PEM. `cert` holds the leaf, followed by the rest of the chain. */
  key: string
  cert: string
  leaf: Certificate
}

export interface IssuedPair extends KeyPair {
  renewAt: number
}

/** What a service needs to issue certificates. */
export interface Signing {
  authority: Authority
  /** The CA that signs. */
  certificate: Certificate
  lifetimeMs: number
  /** Absent without a cluster folder. */
  ledger?: ClusterFolder['ledger'] | undefined
}

interface ServiceIdentity {
  /** The common name, and the name in the ledger. It contains a space, so no node can have it. */
  name: string
  /** The URI SAN. */
  identity: string
  names: readonly string[]
}

export const tlsOptions = ({ key, cert }: KeyPair): SecureContextOptions => ({ key, cert, minVersion: 'TLSv1.2' })

/** Makes a key and has it certified. The service sends the certificate's chain, and then `cas`. */
export async function issueOwnCertificate(signing: Signing, service: ServiceIdentity, cas: Certificate[] = []) {
  const { authority, certificate: ca, lifetimeMs } = signing
  const { name, identity, names } = service
  const key = await generateKey('p256')
  const chain = await authority.issue({ nodeName: name, request: makeRequest(key), names, lifetimeMs, identity })
  const [leaf] = chain
  const now = Date.now()
  await signing.ledger?.record(ledgerEntry(name, [...leaf.sans, ...leaf.uris], leaf, ca))
  const sent = new Map([...chain, ...cas].map((each) => [each.fingerprint, each]))
  const renewAt = now + Math.max(SECOND, (leaf.notAfter.getTime() - now) / 2)
  return { key: keyToPem(key), cert: toPem([...sent.values()]), leaf, renewAt }
}

/** Holds a service's own pair, and renews it in time. */
export class RenewingPair {
  #issued: IssuedPair | undefined
  #attempt: { signer: unknown; done: Promise<IssuedPair>; retryAt: number } | undefined

  constructor(private readonly log: Log) {}

  /** Waits for a new pair if `signer` has changed. A pair that is only due is renewed in the background. */
  async current(signer: unknown, issue: () => Promise<IssuedPair>): Promise<KeyPair> {
    const last = this.#attempt
    if (!last || last.signer !== signer) return this.#renew(signer, issue)
    if (Date.now() >= last.retryAt) this.#renew(signer, issue)
    return this.#issued ?? last.done
  }

  #renew(signer: unknown, issue: () => Promise<IssuedPair>): Promise<IssuedPair> {
    const attempt = { signer, done: issue(), retryAt: Number.POSITIVE_INFINITY }
    const earlier = this.#issued
    if (this.#attempt?.signer !== signer) this.#issued = undefined
    this.#attempt = attempt
    attempt.done.then(
      (issued) => {
        attempt.retryAt = issued.renewAt
        if (this.#attempt === attempt) this.#issued = issued
      },
      (error: unknown) => {
        attempt.retryAt = Date.now() + RETRY_MS
        if (!earlier) return
        this.#issued ??= earlier
        this.log('error', 'certificate-not-renewed', { notAfter: earlier.leaf.notAfter, ...errorFields(error) })
      },
    )
    return attempt.done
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
  const pair = { key: keyToPem(key), cert: toPem([leaf, ...chain]), leaf }
  // Throws if OpenSSL rejects the pair, as it does a short key.
  createSecureContext(tlsOptions(pair))
  return pair
}
