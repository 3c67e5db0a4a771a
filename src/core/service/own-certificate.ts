// A service's own TLS certificate, from the CA that it signs with.

import { SECOND } from '../../lib/duration.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'
import { makeRequest } from '../../lib/x509/request.js'
import type { Authority } from '../authority/authority.js'
import type { ClusterFolder } from '../folder/folder.js'
import { ledgerEntry } from '../folder/ledger.js'
import { errorFields, type Log } from './log.js'
import type { KeyPair } from './server-certificate.js'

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

const RETRY_MS = 10 * SECOND

export interface IssuedPair extends KeyPair {
  renewAt: number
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
