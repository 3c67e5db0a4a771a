// Which of the given certificates becomes the CA, and what a new CA is called. No I/O.
import type { KeyObject } from 'node:crypto'
import { checkCaKeyType } from '../../core/folder/ca-store.js'
import { SECOND } from '../../lib/duration.js'
import { InputError, messageOf } from '../../lib/errors.js'
import { day, quoted } from '../../lib/text.js'
import { isSameCa } from '../../lib/x509/ca-identity.js'
import { type Certificate, matchesKey } from '../../lib/x509/certificate.js'
import { CA_NAME } from '../../lib/x509/issue.js'
import { isSameKey } from '../../lib/x509/public-key.js'

export function singleKey(keys: readonly KeyObject[]): KeyObject | undefined {
  const [key] = keys
  if (key && keys.some((other) => !isSameKey(key, other)))
    throw new InputError('several-keys', 'more than one private key is given', "Give the CA's key alone.")
  try {
    return key && checkCaKeyType(key)
  } catch (cause) {
    throw new InputError('bad-ca-key', `cannot use the key: ${messageOf(cause)}`, 'Use another CA.', { cause })
  }
}

/** `key` may be the public half. Of several certificates of one CA, including the folder's, the latest wins. */
export function chooseCa(
  given: readonly Certificate[],
  key: KeyObject | undefined,
  current: Certificate | undefined,
): Certificate {
  const [first] = given
  if (!first && !current) {
    throw new InputError(
      'no-ca-certificate',
      'no certificate is given',
      "Give the CA's certificate along with its key.",
    )
  }
  // Refuse a certificate that is no CA before asking for its key.
  if (first && !given.some(({ isCa }) => isCa)) requireUsable(first)
  if (!key) {
    const hint =
      'Give its key too, in the same file or a second one; or with --ca-key-file, to keep it out of the folder.'
    throw new InputError('no-ca-key', 'no private key is given, and the folder has none', hint)
  }
  const matching = (first || !current ? given : [current]).filter((each) => matchesKey(each, key))
  const [anyMatch] = matching
  if (!anyMatch) {
    if (current && first && matchesKey(current, key) && !given.some((each) => isSameCa(each, current)))
      throw differentCa(current)
    const cause = `the CA key does not belong to ${quoted((first ?? current)?.subject ?? '')}${given.length > 1 ? ' or to any other certificate that is given' : ''}`
    const hint =
      'Give a certificate and its own key. After pki init --csr, give the certificate that was issued for that request.'
    throw new InputError('ca-key-mismatch', cause, hint)
  }
  const candidates = current ? matching.filter((each) => isSameCa(each, current)) : matching
  if (current && candidates.length === 0) throw differentCa(current)
  const usable = candidates.filter((each) => !whyUnusable(each))
  const [best = anyMatch] = (usable.length > 0 ? usable : candidates).sort((a, b) => +b.notAfter - +a.notAfter)
  if (current && best.isCa && best.notBefore < current.notBefore && best.notAfter <= current.notAfter)
    return requireUsable(current)
  return requireUsable(best)
}

/** OpenSSL confuses two CAs of one name if the older has no key identifier. */
export function unusedCaName(earlier: readonly Certificate[]): string {
  let time = Math.floor(Date.now() / SECOND)
  while (earlier.some(({ subject }) => subject === `CN=${CA_NAME}@${time}`)) time++
  return `${CA_NAME}@${time}`
}

function differentCa(current: Certificate): InputError {
  return new InputError(
    'different-ca',
    `the folder has a different CA, ${quoted(current.subject)} (${current.fingerprint.slice(0, 16)}…), and a renewed certificate must keep its name and key`,
    'Import into another folder with --dir, or move the files of pki/ aside first.',
  )
}

function requireUsable(certificate: Certificate): Certificate {
  const problem = whyUnusable(certificate)
  if (problem) throw problem
  return certificate
}

function whyUnusable(ca: Certificate): InputError | undefined {
  const now = new Date()
  const error = (code: string, why: string, hint: string) => new InputError(code, `${quoted(ca.subject)} ${why}`, hint)
  const reissue = 'It needs basicConstraints CA:TRUE, keyCertSign, and serverAuth if it has an extended key usage.'
  if (!ca.isCa || !ca.signsCertificates) return error('not-a-ca', 'is not a CA that may sign certificates', reissue)
  if (!ca.servesTls) return error('not-a-ca', 'may not sign certificates for servers', reissue)
  if (ca.unknownCritical !== undefined) {
    const why = `has the critical extension ${quoted(ca.unknownCritical)}, which certlet does not know`
    return error('bad-ca', why, 'Have it signed again without that extension.')
  }
  if (now > ca.notAfter)
    return error('ca-expired', `expired on ${day(ca.notAfter)}`, 'Have it renewed, and import that.')
  if (now >= ca.notBefore) return undefined
  return error('ca-not-yet-valid', `is not valid until ${ca.notBefore.toISOString()}`, "Check this machine's clock.")
}
