import { isSameCa } from '../../../lib/x509/ca-identity.js'
import type { Certificate } from '../../../lib/x509/certificate.js'
import { trustProblem } from '../../../lib/x509/verify.js'

/** An API server or metrics-server that verifies kubelets now, whoever set it up. */
export interface Verifier {
  name: string
  trusted: readonly Certificate[]
  /** False if it may be running with an earlier version of its CA file. */
  loaded: boolean
}

export interface Verifiers {
  known: Verifier[]
  /** A reason for each client that may verify kubelets, but could not be read. */
  unknown: string[]
}

export const accepts = (trusted: readonly Certificate[], chain: readonly Certificate[]): boolean =>
  trustProblem(chain, trusted, new Date()) === undefined

/** Like `accepts`, for a certificate that is yet to be issued. `issuers` are its CA and that CA's chain. */
export function acceptsIssuers(trusted: readonly Certificate[], issuers: readonly Certificate[]): boolean {
  const valid = trusted.filter(({ notAfter }) => notAfter > new Date())
  return issuers.some((issuer) => valid.some((ca) => isSameCa(ca, issuer) || issuer.isSignedBy(ca)))
}
