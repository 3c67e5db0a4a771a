import type { KubeClient } from './client.js'
import { at } from './json.js'

/** One action that RBAC can allow. */
export interface Permission {
  verb: string
  group?: string
  resource: string
  subresource?: string
  namespace?: string
  name?: string
}

/** The permissions that the client's user lacks, such as "get configmaps kube-public/cluster-info". */
export async function missingPermissions(client: KubeClient, permissions: readonly Permission[]): Promise<string[]> {
  const missing: string[] = []
  for (const permission of permissions) {
    const review = await client.create('/apis/authorization.k8s.io/v1/selfsubjectaccessreviews', {
      apiVersion: 'authorization.k8s.io/v1',
      kind: 'SelfSubjectAccessReview',
      spec: { resourceAttributes: permission },
    })
    if (at(review, 'status', 'allowed') !== true) missing.push(describePermission(permission))
  }
  return missing
}

function describePermission({ verb, resource, subresource, namespace, name }: Permission): string {
  const slashed = (...parts: (string | undefined)[]): string => parts.filter(Boolean).join('/')
  return `${verb} ${slashed(resource, subresource)} ${slashed(namespace, name)}`.trim()
}
