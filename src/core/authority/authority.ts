import type { KeyObject } from 'node:crypto'
import type { Chain } from '../../lib/x509/certificate.js'
import type { CertificateProfile } from '../../lib/x509/issue.js'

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
