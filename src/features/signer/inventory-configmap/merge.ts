// Several checkouts of a folder write one ConfigMap, and an older checkout must not undo what a newer one wrote.

import { readClusterRecord, writeClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { managerOf } from '../../../core/folder/managers.js'
import { shortDigest } from '../../../lib/digest.js'
import type { StoredInventory, StoredNode } from './format.js'

type Entry = Pick<StoredNode, 'role' | 'extraSans' | 'managedBy'>

export interface Merged {
  inventory: StoredInventory
  /** The nodes, and perhaps "the settings", that are newer in the ConfigMap than in this checkout. They are kept. */
  newer: string[]
}

const SETTINGS = 'the settings'

export const isPlainWorker = ({ role, extraSans, managedBy }: Entry): boolean =>
  role === 'worker' && extraSans.length === 0 && managedBy === 'certlet'

/** Undefined for a plain worker, so that the folder need not remember thousands of those. */
const digestOfEntry = (entry: Entry): string | undefined =>
  isPlainWorker(entry) ? undefined : shortDigest([entry.role, entry.extraSans.toSorted(), entry.managedBy])

const digestOfSettings = ({ sans, certificateLifetimeMs }: StoredInventory): string =>
  shortDigest([sans.exclude, sans.admit, sans.excludeInterfaces, sans.admitInterfaces, certificateLifetimeMs])

/** Takes this checkout's `own` inventory, except where the ConfigMap has a change that the checkout has not seen. */
export function mergeInventory(folder: ClusterFolder, own: StoredInventory, found: StoredInventory): Merged {
  if (found.nodes.length === 0) return { inventory: own, newer: [] }
  const entries = new Map(found.nodes.map((entry) => [entry.name, entry]))
  const newer: string[] = []
  const nodes = own.nodes.flatMap((mine) => {
    const theirs = entries.get(mine.name)
    if (!isNewer(folder, mine, theirs)) return mine
    newer.push(mine.name)
    return theirs ?? []
  })
  const lastSeen = readClusterRecord(folder.dir)?.mirroredSettings
  const keepsSettings = lastSeen !== undefined && ![lastSeen, digestOfSettings(own)].includes(digestOfSettings(found))
  if (keepsSettings) newer.push(SETTINGS)
  return { inventory: { ...(keepsSettings ? found : own), nodes }, newer }
}

function isNewer(folder: ClusterFolder, mine: StoredNode, theirs: StoredNode | undefined): boolean {
  const { mirrored: lastSeen, sans = [] } = folder.state.get(mine.name)
  const atStart = folder.entryAtStart(mine.name)
  // This command has just recorded the node, so no entry can be newer.
  if (!atStart) return false
  if (!theirs) return lastSeen !== undefined
  const known = [digestOfEntry(mine), digestOfEntry({ ...atStart, managedBy: managerOf(atStart) }), lastSeen]
  if (known.includes(digestOfEntry(theirs))) return false
  if (lastSeen !== undefined || theirs.role !== mine.role || theirs.managedBy !== mine.managedBy) return true
  return theirs.extraSans.some((name) => !mine.extraSans.includes(name) && !sans.includes(name))
}

/** Records digests of what this checkout wrote, by which the next merge recognises changes from others. */
export async function rememberWritten(folder: ClusterFolder, { inventory, newer }: Merged): Promise<void> {
  const kept = new Set(newer)
  const written = inventory.nodes.filter(({ name }) => !kept.has(name))
  await folder.state.updateAll(new Map(written.map((entry) => [entry.name, { mirrored: digestOfEntry(entry) }])))
  const mirroredSettings = digestOfSettings(inventory)
  if (kept.has(SETTINGS) || readClusterRecord(folder.dir)?.mirroredSettings === mirroredSettings) return
  await withFolderLock(folder.dir, () => {
    const record = readClusterRecord(folder.dir)
    if (record) writeClusterRecord(folder.dir, { ...record, mirroredSettings })
  })
}
