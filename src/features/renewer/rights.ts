import { checkPermissions, REVIEW_PERMISSIONS } from '../../core/service/cluster-access.js'
import { InputError } from '../../lib/errors.js'
import type { Permission } from '../../lib/kube/cluster.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { POD_CLUSTER_RULES, POD_NAMESPACE_RULES, permissionsOf, type Rule } from '../../lib/transport/pod/rights.js'
import { BUNDLE_CONFIGMAP } from '../trust/index.js'
import type { RenewerOptions } from './flags.js'
import { RENEWER_LEASE } from './lease.js'

const CLUSTER_RULES = [
  ...POD_CLUSTER_RULES,
  { apiGroups: [''], resources: ['nodes'], verbs: ['watch'] },
  // To wait for a node's pods after its kubelet has restarted, and to read the mirror pods.
  { apiGroups: [''], resources: ['pods'], verbs: ['list'] },
]

const SYSTEM_RULES = [
  { apiGroups: [''], resources: ['configmaps'], resourceNames: ['kubeadm-config', BUNDLE_CONFIGMAP], verbs: ['get'] },
  { apiGroups: [''], resources: ['namespaces'], resourceNames: [KUBE_SYSTEM], verbs: ['get'] },
]

const LEASES = { apiGroups: ['coordination.k8s.io'], resources: ['leases'] }
const OWN_RULES = [
  ...POD_NAMESPACE_RULES,
  { ...LEASES, resourceNames: [RENEWER_LEASE], verbs: ['get', 'update'] },
  // RBAC cannot limit "create" to a name.
  { ...LEASES, verbs: ['create'] },
]

/** What `setup` grants, and what the renewer demands at its start. A role without a namespace is a ClusterRole. */
export const renewerRoles = (namespace: string): { rules: Rule[]; namespace?: string }[] => [
  { rules: CLUSTER_RULES },
  { rules: SYSTEM_RULES, namespace: KUBE_SYSTEM },
  { rules: OWN_RULES, namespace },
]

export function renewerPermissions({
  namespace,
  reviews,
}: Pick<RenewerOptions, 'namespace' | 'reviews'>): Permission[] {
  const granted = renewerRoles(namespace).flatMap(({ rules, ...scope }) => permissionsOf(rules, scope))
  return [...granted, ...(reviews ? REVIEW_PERMISSIONS : [])]
}

/** At the start, since a renewal may be months away. */
export async function refuseMissingRights(options: RenewerOptions): Promise<void> {
  const cause = await checkPermissions(options.client, renewerPermissions(options))
  if (cause) throw new InputError('missing-rights', cause, 'Grant these rights, or run: certlet setup')
}
