import { type IssuedPair, issueOwnCertificate, RenewingPair, type Signing } from '../../core/service/certificate.js'
import { errorFields, type Log } from '../../core/service/log.js'
import { DAY, MINUTE } from '../../lib/duration.js'
import { selfSigned } from '../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'

const SERVICE = { name: 'certlet signer', identity: 'urn:certlet:signer' }

/** The signer's own certificate. It is self-signed while no CA can sign, so that /readyz can report why. */
export function signerCertificate(signing: (() => Promise<Signing>) | undefined, names: string[], log: Log) {
  const pair = new RenewingPair(log)
  let last: IssuedPair | undefined
  const withoutCa = async (): Promise<IssuedPair> => {
    const renewAt = Date.now() + 5 * MINUTE
    // Keep a valid certificate, so that a scraper that verifies it still gets metrics during an outage.
    if (last && last.leaf.notAfter.getTime() > renewAt) return { ...last, renewAt }
    const key = await generateKey('p256')
    const leaf = selfSigned(key, names)
    last = { key: keyToPem(key), cert: leaf.pem, leaf, renewAt }
    return last
  }
  const fromCa = async (ca: Signing): Promise<IssuedPair> => {
    try {
      last = await issueOwnCertificate({ ...ca, lifetimeMs: Math.min(DAY, ca.lifetimeMs) }, { ...SERVICE, names })
      return last
    } catch (error) {
      log('warn', 'certificate-not-issued', errorFields(error))
      return withoutCa()
    }
  }
  return async () => {
    const ca = await signing?.().catch(() => undefined)
    return pair.current(ca?.certificate.fingerprint, () => (ca ? fromCa(ca) : withoutCa()))
  }
}
