import { renewerRoles } from '../../renewer/index.js'
import type { Manifest } from './kinds.js'
import { nameOf, RENEWER_NAMESPACE } from './names.js'

const NAME = nameOf('renewer')
const RBAC = 'rbac.authorization.k8s.io'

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

export const renewerRights = (): Manifest[] =>
  renewerRoles(RENEWER_NAMESPACE).flatMap(({ rules, namespace }) => grant(rules, namespace))
