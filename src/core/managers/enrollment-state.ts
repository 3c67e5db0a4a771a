import type { Context } from '../context/context.js'
import { Enrollments } from '../folder/enrollments.js'
import type { ClusterFolder } from '../folder/folder.js'
import type { NodeState } from '../folder/model.js'

export interface EnrollmentState extends NodeState {
  /** Whether it has enrolled, and none of its keys may renew. */
  isRevoked?: boolean
}

const opened = new WeakMap<ClusterFolder, Enrollments>()

/** A node as the enrollment service would see it, even if git or a restore has set the folder back. */
export function enrollmentStateOf({ folder, cas }: Pick<Context, 'folder' | 'cas'>, name: string): EnrollmentState {
  const enrollments = opened.get(folder) ?? new Enrollments(folder.dir, folder.state)
  opened.set(folder, enrollments)
  const memory = { ...folder.state.get(name), ...enrollments.lost(name, cas.bundle)?.memory }
  return { ...memory, isRevoked: enrollments.isRevoked(memory) }
}
