// The nodes and names that the operator has recorded, read from the cluster folder or from the inventory ConfigMap.

import { join } from 'node:path'
import { NameIndex } from '../../../core/context/san-owners.js'
import { CLUSTER_RECORD, readClusterRecord } from '../../../core/folder/cluster-record.js'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import type { SanSettings } from '../../../core/folder/model.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { givenNames } from '../../../core/node/san-policy.js'
import { cachedUntilChanged } from '../../../core/service/file-stamp.js'
import { errorFields, type Log } from '../../../core/service/log.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import {
  INVENTORY_CONFIGMAP,
  INVENTORY_PATH,
  readInventory,
  type StoredInventory,
  type StoredNode,
} from '../inventory-configmap/format.js'

interface InventoryEntry extends Pick<StoredNode, 'name' | 'names' | 'extraSans' | 'role'> {
  /** The names in the certificate that the folder last issued to it. */
  issuedNames?: readonly string[] | undefined
}

export interface Inventory {
  /** An entry applies only to the Node of the same name. Addresses prove nothing, as a kubelet can list any. */
  nodes: ReadonlyMap<string, InventoryEntry>
  /** The nodes that have this name in their entry, or in a certificate from the folder. */
  ownersOf(name: string): readonly string[]
  sans: SanSettings
  apiEndpoints: readonly string[]
  /** The setting `certificateLifetime`. */
  lifetimeMs: number | undefined
}

export function buildInventory(
  entries: readonly InventoryEntry[],
  { sans, certificateLifetimeMs: lifetimeMs }: Omit<StoredInventory, 'nodes'>,
  apiEndpoints: readonly string[] = [],
): Inventory {
  const owners = new NameIndex()
  for (const { name, names, issuedNames = [] } of entries) owners.set(name, [...new Set([...names, ...issuedNames])])
  const nodes = new Map(entries.map((entry) => [entry.name, entry]))
  return { nodes, ownersOf: (name) => owners.nodesWith(name), sans, apiEndpoints, lifetimeMs }
}

/** Follows a folder that other processes change. It needs no CA key. */
export function folderInventory(first: ClusterFolder): () => Promise<Inventory> {
  let folder = first
  const files = [CONFIG, CLUSTER_RECORD, `${STATE}/nodes.jsonl`].map((path) => join(folder.dir, path))
  const current = cachedUntilChanged(files, () => {
    folder = folder.reread()
    folder.state.refresh()
    const entries = folder.nodes.map((spec) => ({
      ...spec,
      names: givenNames(spec, [folder.lastAddressOf(spec)]),
      issuedNames: folder.state.get(spec.name).sans,
    }))
    const endpoint = readClusterRecord(folder.dir)?.apiEndpoint
    return buildInventory(entries, folder.settings, endpoint ? [endpoint] : [])
  })
  return async () => current()
}

/** Follows the inventory ConfigMap. With no ConfigMap, the inventory is empty. */
export function configMapInventory(log: Log) {
  const inventoryIn = (map: ConfigMap | undefined): Inventory => {
    const stored = readInventory(map)
    return buildInventory(stored.nodes, stored)
  }
  let latest: Inventory | CertletError = inventoryIn(undefined)

  function onChange(map: ConfigMap | undefined): void {
    try {
      latest = inventoryIn(map)
      log('info', 'inventory-loaded', { nodes: latest.nodes.size })
    } catch (error) {
      latest = asCertletError(error)
      log('error', 'inventory-unusable', errorFields(latest))
    }
  }

  function current(): Inventory {
    // No fallback to the last good version: the damaged one may have given a name to another node.
    if (latest instanceof CertletError) throw latest
    return latest
  }
  return { path: INVENTORY_PATH, what: INVENTORY_CONFIGMAP, onChange, current }
}
