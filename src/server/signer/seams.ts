// What the signer is given: the operator's word on the nodes, and the means to sign.
import type { Authority } from '../../authority/authority.js'
import type { LedgerEntry, Role, SanSettings } from '../../cluster/model.js'
import type { Certificate } from '../../x509/certificate.js'

export interface InventoryEntry {
  /** Its name, target and extra SANs: the operator's word. */
  names: readonly string[]
  extraSans: readonly string[]
  role: Role
}

/** The same object for as long as nothing has changed. */
export interface SignerInventory {
  /** By the name of the Node. */
  nodes: ReadonlyMap<string, InventoryEntry>
  /** The nodes that have this name by the operator's word, or in a certificate of the folder. */
  holderOf(name: string): readonly string[]
  sans: SanSettings
  apiEndpoints: readonly string[]
  /** Its `certificateLifetime`. */
  lifetimeMs?: number | undefined
}

export interface Signing {
  authority: Authority
  /** The CA that signs. */
  certificate: Certificate
  lifetimeMs: number
  record?(entry: LedgerEntry): Promise<void>
}
