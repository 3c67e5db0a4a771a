import { join } from 'node:path'
import { findAliases } from '../../../cluster/aliases.js'
import { CLUSTER_RECORD, readClusterRecord } from '../../../cluster/cluster-record.js'
import { CONFIG } from '../../../cluster/config-file.js'
import type { ClusterFolder } from '../../../cluster/folder.js'
import { STATE } from '../../../cluster/log.js'
import { asksSigner } from '../../../cluster/managers.js'
import type { NodeSpec } from '../../../cluster/model.js'
import type { KubeClient } from '../../../kube/client.js'
import { follow } from '../../../kube/follow.js'
import { textAt } from '../../../kube/json.js'
import { type KubeNode, readNode } from '../../../kube/nodes.js'
import { givenNames } from '../../../node/san-policy.js'
import { normalizeName } from '../../../x509/names.js'
import { whenChanged } from '../../file-stamp.js'
import { errorFields, type Log } from '../../log.js'
import { inventoryOf } from './inventory.js'
import { type Inventory, refuseStale, type Source } from './source.js'

type Seen = Pick<KubeNode, 'name' | 'internalIp'>

/** The inventory of a folder that other processes change. It needs no CA key. The Nodes show who has an alias. */
export function folderInventory(first: ClusterFolder, client: KubeClient, log: Log): Source<Inventory> {
  let folder = first
  const files = [CONFIG, CLUSTER_RECORD, `${STATE}/nodes.jsonl`].map((path) => join(folder.dir, path))
  const onDisk = whenChanged(files, () => {
    folder = folder.reread()
    folder.memory.refresh()
    return { folder, endpoint: readClusterRecord(folder.dir)?.apiEndpoint }
  })
  let made: { from: object; inventory: Inventory } | undefined
  const nodes = follow<Seen>(client, '/api/v1/nodes', {
    keep(item) {
      if (normalizeName(textAt(item, 'metadata', 'name') ?? '') === undefined) return undefined
      const { name, internalIp } = readNode(item)
      return { name, internalIp }
    },
    onChange(_key, now, before) {
      if (!now || !before || now.internalIp !== before.internalIp) made = undefined
    },
    onTrouble: (error) => log('warn', 'watch-failed', errorFields(error)),
  })
  return {
    async current() {
      const from = onDisk()
      refuseStale(nodes, 'the Nodes')
      if (made?.from !== from) made = { from, inventory: read(from.folder, [...nodes.items.values()], from.endpoint) }
      return made.inventory
    },
    synced: nodes.synced,
    close: () => nodes.close(),
  }
}

function read({ nodes, memory, settings }: ClusterFolder, seen: Seen[], endpoint: string | undefined): Inventory {
  const namesOf = (spec: NodeSpec, extraSans = spec.extraSans): string[] =>
    givenNames({ ...spec, extraSans }, [memory.get(spec.name).address])
  // An alias rests on what a Node claims, so it counts only for a node that the operator has moved to the signer.
  const aliases = [...findAliases(nodes, seen, (spec) => namesOf(spec, []))].filter(([, spec]) => asksSigner(spec))
  const nodeNames = new Map(aliases.map(([nodeName, { name }]) => [name, nodeName]))
  const recorded = nodes.map((spec) => ({
    ...spec,
    nodeName: nodeNames.get(spec.name),
    names: namesOf(spec),
    held: memory.get(spec.name).sans,
  }))
  return inventoryOf(recorded, settings, endpoint ? [endpoint] : [])
}
