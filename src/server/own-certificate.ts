import type { Authority } from '../authority/authority.js'
import { localAuthority } from '../authority/local.js'
import type { Rotation } from '../cluster/ca-rotation.js'
import { DAY, SECOND } from '../duration.js'
import { type Certificate, toPem } from '../x509/certificate.js'
import { generateKey, keyToPem } from '../x509/keys.js'
import { makeRequest } from '../x509/request.js'
import type { LiveFolder, Snapshot } from './live-folder.js'
import { errorFields, type Log } from './log.js'
import type { KeyPair } from './shown-certificate.js'

const RETRY_AFTER = 10 * SECOND

export interface ServiceOrder {
  /** Its subject, and its name in the ledger. With a space in it, it is no node's. */
  name: string
  /** Its URI name. */
  identity: string
  names: readonly string[]
  lifetimeMs?: number
}

interface Held {
  pair: KeyPair
  leaf: Certificate
  renewAt: number
}

/** Where the CA that signs would lock out agents that the other one lets in: that other one, and its chain. */
function widerCa(rotation: Rotation | undefined): [Certificate, Certificate[]] | undefined {
  if (!rotation) return undefined
  const { path, stage, from, to, fromChain, toChain } = rotation
  // No cross-certificate leads to the new CA, and an agent learns of it only from this service.
  if (path === 'bundle-first' && (stage === 'reissuing' || stage === 'overlap')) return [from.certificate, fromChain]
  // An agent may have dropped the old CA before the abort. With the cross-certificate, either CA will do.
  if (path === 'cross-signed' && stage === 'reverting') return [to.certificate, toChain]
  return undefined
}

/** A service's certificate from the kubelet CA. Its key never leaves memory. */
export class OwnCertificate {
  #held: Held | undefined
  #attempt: { signer: Snapshot['signer']; done: Promise<Held>; retryAt: number } | undefined

  constructor(
    private readonly live: LiveFolder,
    private readonly order: ServiceOrder,
    private readonly log: Log,
  ) {}

  /** Waits for a new one when the CAs have changed. One that is merely getting old is replaced in the background. */
  async current(): Promise<KeyPair> {
    const snapshot = await this.live.current()
    const last = this.#attempt
    if (last?.signer !== snapshot.signer) return (await this.#renew(snapshot)).pair
    if (Date.now() >= last.retryAt) this.#renew(snapshot)
    return (this.#held ?? (await last.done)).pair
  }

  #renew(snapshot: Snapshot): Promise<Held> {
    const attempt = { signer: snapshot.signer, done: this.#issue(snapshot), retryAt: Number.POSITIVE_INFINITY }
    const earlier = this.#held
    if (this.#attempt?.signer !== snapshot.signer) this.#held = undefined
    this.#attempt = attempt
    attempt.done.then(
      (held) => {
        attempt.retryAt = held.renewAt
        if (this.#attempt === attempt) this.#held = held
      },
      (error: unknown) => {
        attempt.retryAt = Date.now() + RETRY_AFTER
        if (!earlier) return
        this.#held ??= earlier
        this.log('error', 'certificate-not-renewed', { notAfter: earlier.leaf.notAfter, ...errorFields(error) })
      },
    )
    return attempt.done
  }

  async #issue(snapshot: Snapshot): Promise<Held> {
    const { folder, bundle } = snapshot
    const { authority, certificate: ca } = await this.#signer(snapshot)
    const { name, identity, names, lifetimeMs: wanted = DAY } = this.order
    // A role in Vault need allow no more than the nodes' lifetime.
    const lifetimeMs = folder.settings.vault ? Math.min(wanted, folder.settings.certificateLifetimeMs) : wanted
    const key = await generateKey('p256')
    const chain = await authority.issue({ nodeName: name, request: makeRequest(key), names, lifetimeMs, identity })
    const [leaf] = chain
    const now = Date.now()
    await folder.ledger.record({
      node: name,
      serial: leaf.serial,
      sans: [...leaf.sans, ...leaf.uris],
      issuedAt: new Date(now).toISOString(),
      notAfter: leaf.notAfter.toISOString(),
      issuer: ca.fingerprint,
    })
    // The CAs go along, for an agent that has only a pin.
    const sent = new Map([...chain, ca, ...bundle].map((each) => [each.fingerprint, each]))
    const renewAt = now + Math.max(SECOND, (leaf.notAfter.getTime() - now) / 2)
    return { pair: { key: keyToPem(key), cert: toPem([...sent.values()]) }, leaf, renewAt }
  }

  async #signer({ signer, rotation }: Snapshot): Promise<{ authority: Authority; certificate: Certificate }> {
    const [certificate, chain] = widerCa(rotation) ?? []
    if (!certificate || certificate.notAfter <= new Date()) return signer
    try {
      return { authority: localAuthority(await this.live.formerIssuer(certificate), chain), certificate }
    } catch (error) {
      const hint = 'Agents that trust only that CA cannot connect. Give them pki/kubelet-ca.crt.'
      this.log('warn', 'former-ca-key-missing', { ca: certificate.fingerprint, ...errorFields(error), hint })
      return signer
    }
  }
}
