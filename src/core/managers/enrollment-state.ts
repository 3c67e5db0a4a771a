import type { Context } from '../context/context.js'
import type { NodeState } from '../folder/model.js'

export interface EnrollmentState extends NodeState {
  /** Whether it has enrolled, and none of its keys may renew. */
  isRevoked?: boolean
}

/** A node's state as the enrollment service sees it, even after git or a restore has reverted the folder. */
export function enrollmentStateOf({ folder, cas }: Pick<Context, 'folder' | 'cas'>, name: string): EnrollmentState {
  const { enrollments } = folder
  const state = { ...folder.state.get(name), ...enrollments.lost(name, cas.bundle)?.memory }
  return { ...state, isRevoked: enrollments.isRevoked(state) }
}
