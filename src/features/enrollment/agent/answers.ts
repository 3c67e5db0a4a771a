// Checks what the service has sent.
import type { OwnCas } from '../../../core/node/ca-files.js'
import { CertletError, messageOf } from '../../../lib/errors.js'
import { quoted } from '../../../lib/text.js'
import { isSameCa } from '../../../lib/x509/ca-identity.js'
import { type Certificate, type Chain, matchesKey, parseCertificates } from '../../../lib/x509/certificate.js'
import { requestedKey } from '../../../lib/x509/request.js'
import { trustProblem } from '../../../lib/x509/verify.js'
import type { Grant } from '../protocol.js'

export const MAX_CERTIFICATES = 16

export function badAnswer(why: string): CertletError {
  const hint = 'Check that --server leads to certlet serve enrollment, and read its log.'
  return new CertletError('bad-answer', `the service's answer is invalid: ${why}`, hint)
}

function certificatesOf(pem: string, what: string): Chain {
  let certificates: Certificate[]
  try {
    certificates = parseCertificates(pem)
  } catch (error) {
    throw badAnswer(`in its ${what}, ${messageOf(error)}`)
  }
  const [first, ...rest] = certificates
  if (first && rest.length < MAX_CERTIFICATES) return [first, ...rest]
  throw badAnswer(`its ${what} holds ${certificates.length} certificates`)
}

/** The service's CAs. `former` holds the fingerprints of the CAs that it had before. */
export function casOf(pem: string, former: readonly string[] = []): OwnCas {
  const bundle = certificatesOf(pem, 'bundle')
  if (bundle.some((ca) => !ca.isCa && ca.version >= 3))
    throw badAnswer('its bundle holds a certificate that is not a CA')
  return {
    bundle,
    everHad: (ca) => former.includes(ca.fingerprint) || bundle.some((own) => isSameCa(own, ca)),
    clusterCas: [],
    isBehind: () => false,
    keyStatusOf: () => undefined,
  }
}

/** Returns the granted chain. Throws unless it matches the request's key and the name, and clients would accept it. */
export function verifyGrant(grant: Grant, name: string, request: string): Chain {
  const chain = certificatesOf(grant.chain, 'chain')
  const [leaf] = chain
  if (!matchesKey(leaf, requestedKey(request))) throw badAnswer("the certificate is not for this node's key")
  if (grant.name !== name || !leaf.sans.includes(name)) throw badAnswer(`the certificate is not for ${quoted(name)}`)
  const problem = trustProblem(chain, casOf(grant.bundle).bundle, new Date())
  if (problem !== undefined) throw badAnswer(`clients would reject the certificate: ${problem}`)
  return chain
}
