import { revokeCredentialsOf } from '../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../core/folder/folder.js'

/** Revokes the key of the node's agent, and the node's unused tokens. */
export async function revokeAgent(folder: ClusterFolder, name: string): Promise<void> {
  await revokeCredentialsOf(folder.dir, [name], { stays: true })
  await folder.state.update(name, { enrollment: undefined })
}
