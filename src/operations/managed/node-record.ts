import { Enrollments } from '../../cluster/enrollments.js'
import type { ClusterFolder } from '../../cluster/folder.js'
import type { NodeMemory } from '../../cluster/model.js'
import type { Run } from '../run.js'

export interface NodeRecord extends NodeMemory {
  /** Whether it has enrolled, and none of its keys may renew. */
  isRevoked?: boolean
}

const opened = new WeakMap<ClusterFolder, Enrollments>()

/** A node as the enrollment service would see it, even if git or a restore has set the folder back. */
export function recordOf({ folder, cas }: Pick<Run, 'folder' | 'cas'>, name: string): NodeRecord {
  const enrollments = opened.get(folder) ?? new Enrollments(folder.dir, folder.memory)
  opened.set(folder, enrollments)
  const memory = { ...folder.memory.get(name), ...enrollments.lost(name, cas.bundle)?.memory }
  return { ...memory, isRevoked: enrollments.isRevoked(memory) }
}
