import type { KeyObject } from 'node:crypto'
import { CertletError } from '../../lib/errors.js'
import type { Certificate, Chain } from '../../lib/x509/certificate.js'
import { type CertificateProfile, type Issuer, issueLeaf } from '../../lib/x509/issue.js'
import { requestedKey } from '../../lib/x509/request.js'
import { forbiddenName } from '../../lib/x509/verify.js'

export interface Order extends CertificateProfile {
  /** A CSR in PEM. Only its key is trusted. */
  request: string
  /** The request's key, if the caller has already verified the request. */
  key?: KeyObject
}

/** Who signs kubelet certificates. */
export interface Authority {
  /** Returns the leaf, followed by the CAs that a client needs to reach a trusted one. */
  issue(order: Order): Promise<Chain>
}

/** The authority of a cluster folder, with its CA. */
export interface Signer {
  authority: Authority
  certificate: Certificate
  /** The CA key for control planes. Undefined if they are not to have it. */
  keyPem: string | undefined
}

/** Signs with the cluster folder's own CA. `chain` follows each leaf. */
export function localAuthority(ca: Issuer, chain: readonly Certificate[] = []): Authority {
  return {
    async issue(order) {
      const forbidden = forbiddenName(ca.certificate, order.names)
      if (forbidden !== undefined) {
        throw new CertletError(
          'name-not-permitted',
          `the CA's name constraints forbid ${forbidden}, so clients would reject the certificate`,
          'Use a CA that permits all the names of the node, including localhost and the loopback addresses.',
        )
      }
      return [issueLeaf(ca, { ...order, publicKey: order.key ?? requestedKey(order.request) }), ...chain]
    },
  }
}
