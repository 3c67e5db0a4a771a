import { DAY, MINUTE } from '../../../duration.js'
import { selfSigned } from '../../../x509/issue.js'
import { generateKey, keyToPem } from '../../../x509/keys.js'
import { errorFields, type Log } from '../../log.js'
import { issueOwn } from '../../own-certificate.js'
import { type Held, RenewingPair } from '../../renewing-pair.js'
import type { KeyPair } from '../../shown-certificate.js'
import type { Signing } from '../seams.js'

const ORDER = { name: 'certlet signer', identity: 'urn:certlet:signer' }

/** The signer's own certificate. While no CA gives it one it is self-signed, so that /readyz can say why. */
export function ownPair(signing: (() => Promise<Signing>) | undefined, names: string[], log: Log) {
  const pair = new RenewingPair(log)
  const alone = async (keepMs: number): Promise<Held> => {
    const key = await generateKey('p256')
    const leaf = selfSigned(key, names)
    return { pair: { key: keyToPem(key), cert: leaf.pem }, leaf, renewAt: Date.now() + keepMs }
  }
  const fromCa = (ca: Signing): Promise<Held> =>
    issueOwn({ ...ca, lifetimeMs: Math.min(DAY, ca.lifetimeMs) }, { ...ORDER, names }).catch((error: unknown) => {
      log('warn', 'certificate-self-signed', errorFields(error))
      return alone(10 * MINUTE)
    })
  return async (): Promise<KeyPair> => {
    const ca = await signing?.().catch(() => undefined)
    return pair.current(ca?.certificate.fingerprint, () => (ca ? fromCa(ca) : alone(DAY)))
  }
}
