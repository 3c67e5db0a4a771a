import type { Context } from '../../core/context/context.js'
import type { RemoteNode } from '../../core/node/remote-node.js'
import { printable } from '../../lib/text.js'
import { apiServersIn, askControlPlanes, controlPlanesOf, type Verifiers } from './verifiers.js'
/** Reads the control planes over their logins, and asks the API, if it is at hand, about the rest. */
export async function findVerifiers(context: Context, open: RemoteNode): Promise<Verifiers> {
  const others = controlPlanesOf(context).filter(({ name }) => name !== open.spec.name)
  const isControlPlane = open.spec.role === 'control-plane'
  const reports = await askControlPlanes(context, isControlPlane ? [open.spec, ...others] : others, open)
  if (!context.cluster.api) {
    const found = apiServersIn(reports)
    return reports.size > 0 ? found : { ...found, unseen: ['no control plane is recorded'] }
  }
  const { clusterVerifiers } = await import('./cluster-verifiers.js')
  const { known, unseen } = await clusterVerifiers(context, context.cluster.api, reports)
  return { known, unseen: unseen.map(printable) }
}
