import { localAuthority } from '../../../core/authority/authority.js'
import type { Rotation } from '../../../core/folder/ca-rotation.js'
import { type IssuedPair, issueOwnCertificate, type KeyPair, RenewingPair } from '../../../core/service/certificate.js'
import type { LiveFolder, Snapshot } from '../../../core/service/live-folder.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { DAY } from '../../../lib/duration.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { SERVICE_IDENTITY } from '../protocol.js'

/** Returns the source of the service's own certificate, which the kubelet CA signs. Its key never leaves memory. */
export function enrollmentCertificate(live: LiveFolder, names: readonly string[], log: Log): () => Promise<KeyPair> {
  const pair = new RenewingPair(log)
  const service = { name: 'certlet enrollment', identity: SERVICE_IDENTITY, names }

  async function issue(snapshot: Snapshot): Promise<IssuedPair> {
    const { settings, ledger } = snapshot.folder
    const signer = await chooseSigner(snapshot)
    // A Vault role need not allow more than the nodes' lifetime.
    const lifetimeMs = settings.vault ? Math.min(DAY, settings.certificateLifetimeMs) : DAY
    // The service sends the CAs too, for an agent that has only a pin.
    return issueOwnCertificate({ ...signer, lifetimeMs, ledger }, service, [signer.certificate, ...snapshot.bundle])
  }

  async function chooseSigner(snapshot: Snapshot) {
    const [certificate, chain] = moreWidelyTrustedCa(snapshot.rotation) ?? []
    if (!certificate || certificate.notAfter <= new Date()) return snapshot.signer
    try {
      return { authority: localAuthority(await live.formerIssuer(certificate), chain), certificate }
    } catch (error) {
      const hint = 'Agents that trust only that CA cannot connect. Give them pki/kubelet-ca.crt.'
      log('warn', 'former-ca-key-missing', { ca: certificate.fingerprint, ...errorFields(error), hint })
      return snapshot.signer
    }
  }

  return async () => {
    const snapshot = await live.current()
    return pair.current(snapshot.signer, () => issue(snapshot))
  }
}

/** At some stages of a rotation, more agents trust the other CA than the signing one. Returns that CA and its chain. */
function moreWidelyTrustedCa(rotation: Rotation | undefined): [Certificate, Certificate[]] | undefined {
  if (!rotation) return undefined
  const { path, stage, from, to, fromChain, toChain } = rotation
  // No cross-certificate leads to the new CA, and an agent learns of it only from this service.
  if (path === 'bundle-first' && (stage === 'reissuing' || stage === 'overlap')) return [from.certificate, fromChain]
  // An agent may have dropped the old CA before the abort. With the cross-certificate, either CA will do.
  if (path === 'cross-signed' && stage === 'reverting') return [to.certificate, toChain]
  return undefined
}
