import { errorFields, type Log } from '../../../core/service/log.js'
import { asCertletError, CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import type { ConfigMap } from '../../../lib/kube/object.js'
import { MIRROR, MIRROR_PATH, readMirror } from '../inventory-configmap/format.js'
import { inventoryOf } from './inventory.js'
import { followOne, type Inventory, refuseStale, type Source } from './source.js'

/** An earlier version is no stand-in for a damaged one: the change may have given a name to another node. */
function read(map: ConfigMap | undefined): Inventory | CertletError {
  try {
    const { nodes, ...settings } = readMirror(map)
    return inventoryOf(nodes, settings)
  } catch (error) {
    return asCertletError(error)
  }
}

/** The inventory as the folder has mirrored it in the cluster. With no ConfigMap it is empty. */
export function mirrorInventory(client: KubeClient, log: Log): Source<Inventory> {
  let latest = read(undefined)
  const follower = followOne<ConfigMap>(client, MIRROR_PATH, log, (map) => {
    latest = read(map)
    if (latest instanceof CertletError) log('error', 'inventory-unusable', errorFields(latest))
    else log('info', 'inventory-loaded', { nodes: latest.nodes.size })
  })
  return {
    async current() {
      refuseStale(follower, MIRROR)
      if (latest instanceof CertletError) throw latest
      return latest
    },
    synced: follower.synced,
    close: () => follower.close(),
  }
}
