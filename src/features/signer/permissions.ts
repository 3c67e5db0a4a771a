import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { CSR_GROUP, KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { missingPermissions, type Permission } from '../../lib/kube/permissions.js'
import { quoted } from '../../lib/text.js'
import { MIRROR_NAME } from './inventory-configmap/format.js'

export const LEASE = 'certlet-signer'

const may = (verbs: string, right: Omit<Permission, 'verb'>): Permission[] =>
  verbs.split(' ').map((verb) => ({ verb, ...right }))

/** In the cluster that is served. */
export function tenantPermissions(uses: {
  signs: boolean
  inventoryConfigMap: boolean
  reviews: boolean
  pin: boolean
}): Permission[] {
  const csrs = { group: CSR_GROUP, resource: 'certificatesigningrequests' }
  const signer = { group: CSR_GROUP, resource: 'signers', name: KUBELET_SERVING_SIGNER }
  const reviews = [
    ...may('create', { group: 'authentication.k8s.io', resource: 'tokenreviews' }),
    ...may('create', { group: 'authorization.k8s.io', resource: 'subjectaccessreviews' }),
  ]
  return [
    ...may('get list watch', csrs),
    ...may('update', { ...csrs, subresource: 'approval' }),
    ...may('approve', signer),
    ...(uses.signs ? [...may('update', { ...csrs, subresource: 'status' }), ...may('sign', signer)] : []),
    ...may('list watch', { resource: 'nodes' }),
    ...may('create', { resource: 'events', namespace: 'default' }),
    ...(uses.inventoryConfigMap
      ? may('list watch', { resource: 'configmaps', namespace: KUBE_SYSTEM, name: MIRROR_NAME })
      : []),
    ...(uses.reviews ? reviews : []),
    ...(uses.pin ? may('get', { resource: 'namespaces', namespace: KUBE_SYSTEM, name: KUBE_SYSTEM }) : []),
  ]
}

/** In the cluster that holds the Lease and the Secret. */
export function infraPermissions(namespace: string, secret: string | undefined): Permission[] {
  const leases = { group: 'coordination.k8s.io', resource: 'leases', namespace }
  return [
    ...may('get update', { ...leases, name: LEASE }),
    ...may('create', leases),
    ...(secret === undefined ? [] : may('list watch', { resource: 'secrets', namespace, name: secret })),
  ]
}

export async function refuseMissingRights(client: KubeClient, rights: readonly Permission[]): Promise<void> {
  const missing = await missingPermissions(client, rights)
  if (missing.length === 0) return
  const { context, server } = client.config
  const cause = `the user of context ${quoted(context)} at ${server.origin} may not: ${missing.join(', ')}`
  throw new InputError('missing-rights', cause, 'Grant these rights; "certlet manifests" prints the roles.')
}
