import { join } from 'node:path'
import { CLUSTER_RECORD, readClusterRecord } from '../../../cluster/cluster-record.js'
import { CONFIG } from '../../../cluster/config-file.js'
import type { ClusterFolder } from '../../../cluster/folder.js'
import { STATE } from '../../../cluster/log.js'
import { givenNames } from '../../../node/san-policy.js'
import { whenChanged } from '../../file-stamp.js'
import { inventoryOf } from './inventory.js'
import type { Inventory, Source } from './source.js'

/** The inventory of a folder that other processes change. It needs no CA key. */
export function folderInventory(first: ClusterFolder): Source<Inventory> {
  let folder = first
  const files = [CONFIG, CLUSTER_RECORD, `${STATE}/nodes.jsonl`].map((path) => join(folder.dir, path))
  const current = whenChanged(files, () => {
    folder = folder.reread()
    folder.memory.refresh()
    return read(folder)
  })
  return { current: async () => current() }
}

function read(folder: ClusterFolder): Inventory {
  const { dir, nodes, memory, settings } = folder
  const recorded = nodes.map((spec) => ({
    ...spec,
    names: givenNames(spec, [folder.lastAddressOf(spec)]),
    held: memory.get(spec.name).sans,
  }))
  const endpoint = readClusterRecord(dir)?.apiEndpoint
  return inventoryOf(recorded, settings, endpoint ? [endpoint] : [])
}
