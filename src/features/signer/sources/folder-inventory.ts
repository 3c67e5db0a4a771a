import { join } from 'node:path'
import { CLUSTER_RECORD, readClusterRecord } from '../../../core/folder/cluster-record.js'
import { CONFIG } from '../../../core/folder/config/config-file.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { STATE } from '../../../core/folder/storage/append-log.js'
import { givenNames } from '../../../core/node/san-policy.js'
import { cachedUntilChanged } from '../../../core/service/file-stamp.js'
import { inventoryOf } from './inventory.js'
import type { Inventory, Source } from './source.js'

/** The inventory of a folder that other processes change. It needs no CA key. */
export function folderInventory(first: ClusterFolder): Source<Inventory> {
  let folder = first
  const files = [CONFIG, CLUSTER_RECORD, `${STATE}/nodes.jsonl`].map((path) => join(folder.dir, path))
  const current = cachedUntilChanged(files, () => {
    folder = folder.reread()
    folder.state.refresh()
    return read(folder)
  })
  return { current: async () => current() }
}

function read(folder: ClusterFolder): Inventory {
  const { dir, nodes, state: memory, settings } = folder
  const recorded = nodes.map((spec) => ({
    ...spec,
    names: givenNames(spec, [folder.lastAddressOf(spec)]),
    held: memory.get(spec.name).sans,
  }))
  const endpoint = readClusterRecord(dir)?.apiEndpoint
  return inventoryOf(recorded, settings, endpoint ? [endpoint] : [])
}
