import { KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { POD_NAMESPACE_RULES } from '../../../lib/transport/pod/rights.js'
import type { Manifest } from './kinds.js'
import { nameOf, RENEWER_NAMESPACE } from './names.js'

const NAME = nameOf('renewer')
const RBAC = 'rbac.authorization.k8s.io'

const CLUSTER_RULES = [
  { apiGroups: [''], resources: ['nodes'], verbs: ['get', 'list', 'watch'] },
  // To wait for a node's pods after its kubelet has restarted, and to read the mirror pods.
  { apiGroups: [''], resources: ['pods'], verbs: ['list'] },
]

const SYSTEM_RULES = [
  { apiGroups: [''], resources: ['configmaps'], resourceNames: ['kubeadm-config', 'kubelet-ca'], verbs: ['get'] },
  { apiGroups: [''], resources: ['namespaces'], resourceNames: [KUBE_SYSTEM], verbs: ['get'] },
]

const OWN_RULES = [
  ...POD_NAMESPACE_RULES,
  { apiGroups: ['coordination.k8s.io'], resources: ['leases'], resourceNames: [NAME], verbs: ['get', 'update'] },
  // RBAC cannot limit "create" to a name.
  { apiGroups: ['coordination.k8s.io'], resources: ['leases'], verbs: ['create'] },
]

/** A role and its binding. Without a namespace, they hold for the whole cluster. */
function grant(rules: readonly object[], namespace?: string): Manifest[] {
  const kind = namespace ? 'Role' : 'ClusterRole'
  const shared = { apiVersion: `${RBAC}/v1`, metadata: { name: NAME, ...(namespace && { namespace }) } }
  const subjects = [{ kind: 'ServiceAccount', name: NAME, namespace: RENEWER_NAMESPACE }]
  return [
    { ...shared, kind, rules },
    { ...shared, kind: `${kind}Binding`, roleRef: { apiGroup: RBAC, kind, name: NAME }, subjects },
  ]
}

export const renewerRights = (): Manifest[] => [
  ...grant(CLUSTER_RULES),
  ...grant(SYSTEM_RULES, KUBE_SYSTEM),
  ...grant(OWN_RULES, RENEWER_NAMESPACE),
]
