// Which of the certificates that are offered becomes the CA. No I/O.
import type { KeyObject } from 'node:crypto'
import { checkCaKeyType } from '../../core/folder/ca-store.js'
import { InputError, messageOf } from '../../lib/errors.js'
import { day, quoted } from '../../lib/text.js'
import { isSameCa } from '../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { isSameKey } from '../../lib/x509/public-key.js'

export function soleKey(keys: readonly KeyObject[]): KeyObject | undefined {
  const [key] = keys
  if (key && keys.some((other) => !isSameKey(key, other)))
    throw new InputError('several-keys', 'more than one private key is given', "Give the CA's key alone.")
  try {
    return key && checkCaKeyType(key)
  } catch (cause) {
    throw new InputError('bad-ca-key', `cannot use the key: ${messageOf(cause)}`, 'Use another CA.', { cause })
  }
}

/** `key` may be the public half. Of several certificates of one CA, the present one among them, the latest wins. */
export function chooseCa(
  offered: readonly Certificate[],
  key: KeyObject | undefined,
  present: Certificate | undefined,
  now = new Date(),
): Certificate {
  const [first] = offered
  if (!first && !present) {
    throw new InputError(
      'no-ca-certificate',
      'no certificate is given',
      "Give the CA's certificate along with its key.",
    )
  }
  // A leaf is named as such before anybody is sent to look for its key.
  if (first && !offered.some(({ isCa }) => isCa)) refuseUnfit(first, now)
  if (!key) {
    const hint =
      'Give its key too, in the same file or a second one; or with --ca-key-file, to keep it out of the folder.'
    throw new InputError('no-ca-key', 'no private key is given, and the folder has none', hint)
  }
  const matching = (first || !present ? offered : [present]).filter((each) => matchesKey(each, key))
  const [some] = matching
  if (!some) {
    if (present && first && matchesKey(present, key) && !offered.some((each) => isSameCa(each, present)))
      throw differentCa(present)
    const cause = `the CA key does not belong to ${quoted((first ?? present)?.subject ?? '')}${offered.length > 1 ? ' or to any other certificate that is given' : ''}`
    const hint = 'Give a certificate and its own key. After pki init --csr, give the answer to that very request.'
    throw new InputError('ca-key-mismatch', cause, hint)
  }
  const candidates = present ? matching.filter((each) => isSameCa(each, present)) : matching
  if (present && candidates.length === 0) throw differentCa(present)
  const fit = candidates.filter((each) => !unfitness(each, now))
  const [best = some] = (fit.length > 0 ? fit : candidates).sort((a, b) => +b.notAfter - +a.notAfter)
  if (present && best.isCa && best.notBefore < present.notBefore && best.notAfter <= present.notAfter)
    return refuseUnfit(present, now)
  return refuseUnfit(best, now)
}

function differentCa(present: Certificate): InputError {
  return new InputError(
    'different-ca',
    `the folder has a different CA, ${quoted(present.subject)} (${present.fingerprint.slice(0, 16)}…), and a renewed certificate must keep its name and key`,
    'Import into another folder with --dir, or move the files of pki/ aside first.',
  )
}

function refuseUnfit(certificate: Certificate, now: Date): Certificate {
  const problem = unfitness(certificate, now)
  if (!problem) return certificate
  const [code, cause, hint] = problem
  throw new InputError(code, `${quoted(certificate.subject)} ${cause}`, hint)
}

function unfitness(ca: Certificate, now: Date): [code: string, cause: string, hint: string] | undefined {
  const reissue = 'It needs basicConstraints CA:TRUE, keyCertSign, and serverAuth if it has an extended key usage.'
  if (!ca.isCa || !ca.signsCertificates) return ['not-a-ca', 'is not a CA that may sign certificates', reissue]
  if (!ca.servesTls) return ['not-a-ca', 'may not sign certificates for servers', reissue]
  if (ca.unknownCritical !== undefined) {
    const cause = `has the critical extension ${quoted(ca.unknownCritical)}, which certlet does not know`
    return ['bad-ca', cause, 'Have it signed again without that extension.']
  }
  if (now > ca.notAfter) return ['ca-expired', `expired on ${day(ca.notAfter)}`, 'Have it renewed, and import that.']
  if (now < ca.notBefore)
    return ['ca-not-yet-valid', `is not valid until ${ca.notBefore.toISOString()}`, "Check this machine's clock."]
  return undefined
}
