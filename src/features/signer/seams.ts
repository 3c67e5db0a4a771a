import type { Role, SanSettings } from '../../core/folder/model.js'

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
