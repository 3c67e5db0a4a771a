import { DAY, SECOND } from '../../lib/duration.js'
import { type Certificate, toPem } from '../../lib/x509/certificate.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'
import { makeRequest } from '../../lib/x509/request.js'
import type { Authority } from '../authority/authority.js'
import { localAuthority } from '../authority/local.js'
import type { Rotation } from '../folder/ca-rotation.js'
import { ledgerEntry } from '../folder/ledger.js'
import type { LedgerEntry } from '../folder/model.js'
import type { LiveFolder, Snapshot } from './live-folder.js'
import { errorFields, type Log } from './log.js'
import { type Held, RenewingPair } from './renewing-pair.js'
import type { KeyPair } from './shown-certificate.js'
import type { Signing } from './signing.js'

export interface ServiceOrder {
  /** Its subject, and its name in the ledger. With a space in it, it is no node's. */
  name: string
  /** Its URI name. */
  identity: string
  names: readonly string[]
  lifetimeMs?: number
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

/** A new key and its certificate, which is sent with its chain and then `cas`. */
export async function issueOwn(signing: Signing, order: ServiceOrder, cas: readonly Certificate[] = []): Promise<Held> {
  const { authority, certificate: ca, lifetimeMs } = signing
  const { name, identity, names } = order
  const key = await generateKey('p256')
  const chain = await authority.issue({ nodeName: name, request: makeRequest(key), names, lifetimeMs, identity })
  const [leaf] = chain
  const now = Date.now()
  await signing.record?.(ledgerEntry(name, [...leaf.sans, ...leaf.uris], leaf, ca))
  const sent = new Map([...chain, ...cas].map((each) => [each.fingerprint, each]))
  const renewAt = now + Math.max(SECOND, (leaf.notAfter.getTime() - now) / 2)
  return { pair: { key: keyToPem(key), cert: toPem([...sent.values()]) }, leaf, renewAt }
}

/** A service's certificate from the kubelet CA. Its key never leaves memory. */
export class OwnCertificate {
  readonly #pair: RenewingPair

  constructor(
    private readonly live: LiveFolder,
    private readonly order: ServiceOrder,
    private readonly log: Log,
  ) {
    this.#pair = new RenewingPair(log)
  }

  async current(): Promise<KeyPair> {
    const snapshot = await this.live.current()
    return this.#pair.current(snapshot.signer, () => this.#issue(snapshot))
  }

  async #issue(snapshot: Snapshot): Promise<Held> {
    const { folder, bundle } = snapshot
    const { authority, certificate } = await this.#signer(snapshot)
    const { lifetimeMs: wanted = DAY } = this.order
    // A role in Vault need allow no more than the nodes' lifetime.
    const lifetimeMs = folder.settings.vault ? Math.min(wanted, folder.settings.certificateLifetimeMs) : wanted
    const signing = { authority, certificate, lifetimeMs, record: (entry: LedgerEntry) => folder.ledger.record(entry) }
    // The CAs go along, for an agent that has only a pin.
    return issueOwn(signing, this.order, [certificate, ...bundle])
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
