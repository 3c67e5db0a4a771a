import {
  checkPermissions,
  leasePermissions,
  permissionsTo,
  REVIEW_PERMISSIONS,
} from '../../core/service/cluster-access.js'
import { InputError } from '../../lib/errors.js'
import type { Permission } from '../../lib/kube/cluster.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { podPermissions } from '../../lib/transport/pod/rights.js'
import { BUNDLE_CONFIGMAP } from '../trust/index.js'
import type { RenewerOptions } from './flags.js'
import { RENEWER_LEASE } from './lease.js'

export function renewerPermissions({
  namespace,
  reviews,
}: Pick<RenewerOptions, 'namespace' | 'reviews'>): Permission[] {
  const inKubeSystem = (resource: string, name: string) =>
    permissionsTo('get', { resource, namespace: KUBE_SYSTEM, name })
  return [
    ...podPermissions(namespace),
    ...leasePermissions(namespace, RENEWER_LEASE),
    ...permissionsTo('watch', { resource: 'nodes' }),
    // After a kubelet's restart, a rollout waits for that node's pods.
    ...permissionsTo('list', { resource: 'pods' }),
    ...inKubeSystem('namespaces', KUBE_SYSTEM),
    ...inKubeSystem('configmaps', 'kubeadm-config'),
    ...inKubeSystem('configmaps', BUNDLE_CONFIGMAP),
    ...(reviews ? REVIEW_PERMISSIONS : []),
  ]
}

/** At the start, since a renewal may be months away. */
export async function refuseMissingRights(options: RenewerOptions): Promise<void> {
  const cause = await checkPermissions(options.client, renewerPermissions(options))
  if (cause) throw new InputError('missing-rights', cause, 'Grant these rights, or run: certlet setup')
}
