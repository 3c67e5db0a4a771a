// Deleting a namespace deletes all that is in it, so look first.

import type { KubeClient } from '../../../lib/kube/client.js'
import { hasStatus } from '../../../lib/kube/failures.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import type { KubeObject } from '../../../lib/kube/object.js'
import { apiRoot, isFromSetup } from './kinds.js'
import { CA_SECRET, type Component, MANAGED_BY, NAMESPACES, nameOf } from './names.js'

/** Kubernetes keeps these about other objects. */
const DERIVED = ['events', 'endpoints']

function isExpected(component: Component, resource: string, object: KubeObject): boolean {
  const { name, labels = {} } = object.metadata
  const automatic = ['serviceaccounts/default', 'configmaps/kube-root-ca.crt', `leases/${nameOf(component)}`]
  if (isFromSetup(object) || automatic.includes(`${resource}/${name}`)) return true
  // Its owner is judged in its place.
  if (listAt(object, 'metadata', 'ownerReferences').length > 0) return true
  if (component === 'renewer') return labels['app.kubernetes.io/name'] === 'certlet'
  return resource === 'secrets' && name === CA_SECRET && labels[MANAGED_BY] === 'certlet'
}

async function namespacedResources(client: KubeClient): Promise<{ root: string; resource: string }[]> {
  const groups = listAt(await client.get('/apis'), 'groups')
  const versions = ['v1', ...groups.flatMap((group) => textAt(group, 'preferredVersion', 'groupVersion') ?? [])]
  const found = versions.map(apiRoot).map(async (root) => {
    // An extension such as metrics-server may be down. Kubernetes cannot delete its objects then either.
    const discovered = await client.get(root).catch((error: unknown) => {
      if (!hasStatus(error, 404, 503)) throw error
    })
    return listAt(discovered, 'resources')
      .filter(
        (each) => at(each, 'namespaced') && ['list', 'delete'].every((verb) => listAt(each, 'verbs').includes(verb)),
      )
      .map((each) => ({ root, resource: textAt(each, 'name') ?? '' }))
  })
  return (await Promise.all(found)).flat().filter(({ resource }) => !DERIVED.includes(resource))
}

/** What somebody else has put into a component's namespace, such as "secrets/registry". */
export async function othersObjects(client: KubeClient, component: Component): Promise<string[]> {
  const others: string[] = []
  for (const { root, resource } of await namespacedResources(client)) {
    const describe = (item: unknown): string | undefined =>
      isExpected(component, resource, item as KubeObject)
        ? undefined
        : `${resource}/${textAt(item, 'metadata', 'name')}`
    others.push(...(await client.list(`${root}/namespaces/${NAMESPACES[component]}/${resource}`, describe)))
  }
  return others
}
