import { CertletError } from '../../errors.js'
import type { KubeClient } from '../../kube/client.js'
import { missingPermissions, type Permission } from '../../kube/cluster.js'
import { RBAC } from './objects.js'

/** A rule of a Role or a ClusterRole, for one API group. */
export interface Rule {
  apiGroups: string[]
  resources: string[]
  resourceNames?: string[]
  verbs: string[]
}

/** What a user needs in the namespace of the node pods, as the rules of a Role. */
export const POD_NAMESPACE_RULES = [
  { apiGroups: [''], resources: ['pods'], verbs: ['create', 'list', 'watch', 'delete'] },
  { apiGroups: [''], resources: ['secrets'], verbs: ['create', 'list', 'watch', 'patch', 'delete'] },
  { apiGroups: [''], resources: ['serviceaccounts'], verbs: ['create', 'list', 'delete'] },
  { apiGroups: [RBAC], resources: ['roles', 'rolebindings'], verbs: ['create', 'delete'] },
]

/** What a user needs in the whole cluster, as the rules of a ClusterRole. */
export const POD_CLUSTER_RULES = [{ apiGroups: [''], resources: ['nodes'], verbs: ['get', 'list'] }]

export function permissionsOf(rules: readonly Rule[], scope: Pick<Permission, 'namespace'>): Permission[] {
  return rules.flatMap(({ apiGroups: [group = ''], resources, resourceNames, verbs }) => {
    const objects = resourceNames?.map((name) => ({ name })) ?? [{}]
    const targets = resources.flatMap((resource) => objects.map((object) => ({ group, resource, ...scope, ...object })))
    return targets.flatMap((target) => verbs.map((verb) => ({ verb, ...target })))
  })
}

function podPermissions(namespace: string): Permission[] {
  return [...permissionsOf(POD_CLUSTER_RULES, {}), ...permissionsOf(POD_NAMESPACE_RULES, { namespace })]
}

/** Names all missing rights at once. The right to delete is among them, so nothing is made that could not be removed. */
export async function requireRights(client: KubeClient, namespace: string): Promise<void> {
  const isAdministrator = (await missingPermissions(client, [{ verb: '*', group: '*', resource: '*' }])).length === 0
  if (isAdministrator) return
  const missing = await missingPermissions(client, podPermissions(namespace))
  if (missing.length === 0) return
  throw new CertletError(
    'pod-forbidden',
    `--via pod needs rights that this user lacks: ${missing.join(', ')}`,
    "Use an administrator's kubeconfig, or grant them (templates/rbac/via-pod.yaml). They amount to root on every node.",
  )
}
