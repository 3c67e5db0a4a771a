import { DAY, MINUTE } from '../../lib/duration.js'
import { selfSigned } from '../../lib/x509/issue.js'
import { generateKey, keyToPem } from '../../lib/x509/keys.js'
import { type IssuedPair, issueOwnCertificate, RenewingPair, type Signing } from './certificate.js'
import { errorFields, type Log } from './log.js'

/** A service's own certificate. It is self-signed while no CA can sign, so that /readyz can report why. */
export function ownCertificate(service: string, names: string[], log: Log, signing?: () => Promise<Signing>) {
  const subject = { name: `certlet ${service}`, identity: `urn:certlet:${service}`, names }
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
      last = await issueOwnCertificate({ ...ca, lifetimeMs: Math.min(DAY, ca.lifetimeMs) }, subject)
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
