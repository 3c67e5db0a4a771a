// Several checkouts write one mirror, and an older one must not take back what a newer one wrote.
import { createHash } from 'node:crypto'
import type { Context } from '../../../core/context/context.js'
import { readClusterRecord, writeClusterRecord } from '../../../core/folder/cluster-record.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { withFolderLock } from '../../../core/folder/lock/folder-lock.js'
import { managerOf } from '../../../core/folder/managers.js'
import type { Mirror, MirroredNode } from './format.js'

type Entry = Pick<MirroredNode, 'role' | 'extraSans' | 'managedBy'>

export interface Merged {
  mirror: Mirror
  /** The nodes, or "settings", for which the cluster's word is newer than this checkout's, and stays. */
  newer: string[]
}

const SETTINGS = 'the settings'
const digest = (value: unknown): string => createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16)

/** Undefined for a plain worker, so that the folder need not remember thousands of those. */
function digestOfEntry({ role, extraSans, managedBy }: Entry): string | undefined {
  const isPlain = role === 'worker' && extraSans.length === 0 && managedBy === 'certlet'
  return isPlain ? undefined : digest([role, extraSans.toSorted(), managedBy])
}

const digestOfSettings = ({ sans, certificateLifetimeMs }: Mirror): string =>
  digest([sans.exclude, sans.admit, sans.excludeInterfaces, sans.admitInterfaces, certificateLifetimeMs])

/** This checkout's `own` mirror, except where `found` holds something that it has never seen. */
export function mergeMirror(context: Context, own: Mirror, found: Mirror): Merged {
  if (found.nodes.length === 0) return { mirror: own, newer: [] }
  const entries = new Map(found.nodes.map((entry) => [entry.name, entry]))
  const newer: string[] = []
  const nodes = own.nodes.flatMap((mine) => {
    const theirs = entries.get(mine.name)
    if (!isNewer(context, mine, theirs)) return mine
    newer.push(mine.name)
    return theirs ?? []
  })
  const lastSeen = readClusterRecord(context.folder.dir)?.mirroredSettings
  const keepsSettings = lastSeen !== undefined && ![lastSeen, digestOfSettings(own)].includes(digestOfSettings(found))
  if (keepsSettings) newer.push(SETTINGS)
  return { mirror: { ...(keepsSettings ? found : own), nodes }, newer }
}

function isNewer(context: Context, mine: MirroredNode, theirs: MirroredNode | undefined): boolean {
  const { mirrored: lastSeen, sans = [] } = context.folder.state.get(mine.name)
  const atStart = context.folder.entryAtStart(mine.name)
  // A node that this very command recorded is the operator's latest word.
  if (!atStart) return false
  if (!theirs) return lastSeen !== undefined
  const known = [digestOfEntry(mine), digestOfEntry({ ...atStart, managedBy: managerOf(atStart) }), lastSeen]
  if (known.includes(digestOfEntry(theirs))) return false
  if (lastSeen !== undefined || theirs.role !== mine.role || theirs.managedBy !== mine.managedBy) return true
  return theirs.extraSans.some((name) => !mine.extraSans.includes(name) && !sans.includes(name))
}

/** Notes what the mirror now holds of this checkout's word. */
export async function rememberMirror(folder: ClusterFolder, { mirror, newer }: Merged): Promise<void> {
  const kept = new Set(newer)
  const written = mirror.nodes.filter(({ name }) => !kept.has(name))
  await folder.state.updateAll(new Map(written.map((entry) => [entry.name, { mirrored: digestOfEntry(entry) }])))
  const mirroredSettings = digestOfSettings(mirror)
  if (kept.has(SETTINGS) || readClusterRecord(folder.dir)?.mirroredSettings === mirroredSettings) return
  await withFolderLock(folder.dir, () => {
    const record = readClusterRecord(folder.dir)
    if (record) writeClusterRecord(folder.dir, { ...record, mirroredSettings })
  })
}
