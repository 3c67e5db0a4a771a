import type { SanSettings } from '../../../core/folder/model.js'
import { LOOPBACK_NAMES } from '../../../core/node/san-policy.js'
import type { InventoryEntry } from '../seams.js'
import type { Inventory } from './source.js'

export interface Recorded extends InventoryEntry {
  name: string
  /** The names in its certificate from the folder. */
  held?: readonly string[] | undefined
}

/** An entry counts for the Node of its name alone: any kubelet can list any address. */
export function inventoryOf(
  recorded: readonly Recorded[],
  settings: { sans: SanSettings; certificateLifetimeMs?: number },
  apiEndpoints: readonly string[] = [],
): Inventory {
  const nodes = new Map<string, InventoryEntry>()
  const holders = new Map<string, string[]>()
  for (const { name, role, extraSans, names: given, held = [] } of recorded) {
    const names = [...new Set([name, ...given])]
    nodes.set(name, { names, extraSans, role })
    for (const each of new Set([...names, ...held])) {
      // Every node has the loopback names.
      if (!LOOPBACK_NAMES.includes(each) && !holders.get(each)?.push(name)) holders.set(each, [name])
    }
  }
  const { sans, certificateLifetimeMs: lifetimeMs } = settings
  return { nodes, holderOf: (name) => holders.get(name) ?? [], sans, apiEndpoints, lifetimeMs }
}
