const RBAC = 'rbac.authorization.k8s.io'

/** What a user needs in the namespace of the node pods, as the rules of a Role. */
export const POD_NAMESPACE_RULES = [
  { apiGroups: [''], resources: ['pods'], verbs: ['create', 'list', 'watch', 'delete'] },
  { apiGroups: [''], resources: ['secrets'], verbs: ['create', 'list', 'watch', 'patch', 'delete'] },
  { apiGroups: [''], resources: ['serviceaccounts'], verbs: ['create', 'list', 'delete'] },
  { apiGroups: [RBAC], resources: ['roles', 'rolebindings'], verbs: ['create', 'delete'] },
]

/** What a user needs in the whole cluster, as the rules of a ClusterRole. */
export const POD_CLUSTER_RULES = [{ apiGroups: [''], resources: ['nodes'], verbs: ['get', 'list'] }]
