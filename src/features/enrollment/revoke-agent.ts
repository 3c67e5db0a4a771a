import { revokeCredentialsOf } from '../../core/folder/credentials.js'
import type { ClusterFolder } from '../../core/folder/folder.js'

/** From now on the node's agent is refused, and no token that is still open lets another in. */
export async function revokeAgent(folder: ClusterFolder, name: string): Promise<void> {
  await revokeCredentialsOf(folder.dir, [name], { stays: true })
  await folder.state.update(name, { enrollment: undefined })
}
