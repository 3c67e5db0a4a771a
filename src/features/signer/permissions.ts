import { checkPermissions, permissionsTo } from '../../core/service/cluster-access.js'
import { InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import type { Permission } from '../../lib/kube/cluster.js'
import { CSR_GROUP, KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import { INVENTORY_NAME } from './inventory-configmap/format.js'

export const LEASE = 'certlet-signer'

type Uses = Record<'signs' | 'inventoryConfigMap' | 'reviews' | 'pin', boolean>

/** What the signer needs in the cluster whose kubelets it serves. */
export function tenantPermissions(uses: Uses): Permission[] {
  const csrs = { group: CSR_GROUP, resource: 'certificatesigningrequests' }
  const signer = { group: CSR_GROUP, resource: 'signers', name: KUBELET_SERVING_SIGNER }
  const reviews = [
    ...permissionsTo('create', { group: 'authentication.k8s.io', resource: 'tokenreviews' }),
    ...permissionsTo('create', { group: 'authorization.k8s.io', resource: 'subjectaccessreviews' }),
  ]
  return [
    ...permissionsTo('get list watch', csrs),
    ...permissionsTo('update', { ...csrs, subresource: 'approval' }),
    ...permissionsTo('approve', signer),
    ...(uses.signs
      ? [...permissionsTo('update', { ...csrs, subresource: 'status' }), ...permissionsTo('sign', signer)]
      : []),
    ...permissionsTo('list watch', { resource: 'nodes' }),
    ...permissionsTo('create', { resource: 'events', namespace: 'default' }),
    ...(uses.inventoryConfigMap
      ? permissionsTo('list watch', { resource: 'configmaps', namespace: KUBE_SYSTEM, name: INVENTORY_NAME })
      : []),
    ...(uses.reviews ? reviews : []),
    ...(uses.pin ? permissionsTo('get', { resource: 'namespaces', namespace: KUBE_SYSTEM, name: KUBE_SYSTEM }) : []),
  ]
}

/** What it needs in the cluster that holds the Lease and the Secret. */
export function infraPermissions(namespace: string, secret: string | undefined): Permission[] {
  const leases = { group: 'coordination.k8s.io', resource: 'leases', namespace }
  return [
    ...permissionsTo('get update', { ...leases, name: LEASE }),
    ...permissionsTo('create', leases),
    ...(secret === undefined ? [] : permissionsTo('list watch', { resource: 'secrets', namespace, name: secret })),
  ]
}

export async function refuseMissingPermissions(client: KubeClient, needed: readonly Permission[]): Promise<void> {
  const cause = await checkPermissions(client, needed)
  if (cause) throw new InputError('missing-rights', cause, 'Grant these rights; "certlet manifests" prints the roles.')
}
