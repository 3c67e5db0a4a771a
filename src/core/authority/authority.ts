import type { KeyObject } from 'node:crypto'
import type { Certificate } from '../../lib/x509/certificate.js'
import type { Verbatim } from '../../lib/x509/issue.js'

export interface Order {
  nodeName: string
  /** A CSR in PEM. Only its key is believed. */
  request: string
  /** The request's key, from a caller that has checked the request already. */
  key?: KeyObject
  /** Normalised DNS names and addresses. */
  names: readonly string[]
  lifetimeMs: number
  /** A URI name, for one of certlet's own services. `nodeName` is then the whole subject. */
  identity?: string | undefined
  /** For a kubelet's own request. */
  verbatim?: Verbatim | undefined
}

/** Who signs kubelet certificates. */
export interface Authority {
  /** The leaf, then whatever a client needs to reach a trusted CA from it. */
  issue(order: Order): Promise<[Certificate, ...Certificate[]]>
}
