import type { SanSettings } from '../../../cluster/model.js'
import { LOOPBACK_NAMES } from '../../../node/san-policy.js'
import type { InventoryEntry } from '../seams.js'
import type { Inventory } from './source.js'

export interface Recorded extends InventoryEntry {
  name: string
  /** Of its Node, where the entry is an alias. */
  nodeName?: string | undefined
  /** The names in its certificate from the folder. */
  held?: readonly string[] | undefined
}

export function inventoryOf(
  recorded: readonly Recorded[],
  settings: { sans: SanSettings; certificateLifetimeMs?: number },
  apiEndpoints: readonly string[] = [],
): Inventory {
  const nodes = new Map<string, InventoryEntry>()
  const holders = new Map<string, string[]>()
  for (const { name, nodeName = name, role, extraSans, names: given, held = [] } of recorded) {
    const names = [...new Set([nodeName, ...given])]
    nodes.set(nodeName, { names, extraSans, role })
    for (const each of new Set([...names, ...held])) {
      // Every node has the loopback names.
      if (!LOOPBACK_NAMES.includes(each) && !holders.get(each)?.push(nodeName)) holders.set(each, [nodeName])
    }
  }
  const { sans, certificateLifetimeMs: lifetimeMs } = settings
  return { nodes, holderOf: (name) => holders.get(name) ?? [], sans, apiEndpoints, lifetimeMs }
}
