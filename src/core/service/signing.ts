import type { Certificate } from '../../lib/x509/certificate.js'
import type { Authority } from '../authority/authority.js'
import type { LedgerEntry } from '../folder/model.js'

export interface Signing {
  authority: Authority
  /** The CA that signs. */
  certificate: Certificate
  lifetimeMs: number
  record?(entry: LedgerEntry): Promise<void>
}
