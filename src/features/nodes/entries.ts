import { pinCluster } from '../../core/context/cluster-api.js'
import type { Context } from '../../core/context/context.js'
import { checkNode } from '../../core/folder/config/schema.js'
import { revokeCredentialsOf } from '../../core/folder/enrollments.js'
import type { ClusterFolder } from '../../core/folder/folder.js'
import type { NodeSpec } from '../../core/folder/model.js'

/** A node's entry: the given fields, then the recorded ones, then the defaults. */
export function entryFor(folder: ClusterFolder, name: string, given: Partial<NodeSpec>): NodeSpec {
  return checkNode({ name, ...folder.find(name), ...given })
}

/** Records what later commands need to reach these entries by pod: the cluster, and the image of --image. */
export async function recordPodAccess({ folder, cluster, pods }: Context, specs: readonly NodeSpec[]): Promise<void> {
  if (!specs.some(({ via }) => via === 'pod')) return
  if (cluster.api) await pinCluster(folder, cluster.api)
  if (pods?.image !== undefined) await folder.setSetting('podImage', pods.image)
}

/** Adds or replaces the entry. Its target is checked again under the lock, as other runs may have added nodes. */
export async function recordNode(context: Context, spec: NodeSpec): Promise<void> {
  const { folder, connections } = context
  await recordPodAccess(context, [spec])
  await folder.editNodes(async (nodes) => {
    await connections.refuseSharedTargets([spec], nodes)
    const known = nodes.some(({ name }) => name === spec.name)
    return known ? nodes.map((node) => (node.name === spec.name ? spec : node)) : [...nodes, spec]
  })
}

export async function forgetNodes({ folder }: Pick<Context, 'folder'>, names: readonly string[]): Promise<void> {
  const gone = new Set(names)
  // Revoke first: once the entry is gone, an interrupted removal cannot be run again.
  await revokeCredentialsOf(folder.dir, names)
  await folder.editNodes((nodes) => nodes.filter(({ name }) => !gone.has(name)))
  await folder.state.forget(names)
}
