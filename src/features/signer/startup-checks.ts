// The checks that need Kubernetes, and that a replica must pass before it decides anything.

import { refuseOtherCluster } from '../../core/context/cluster-api.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import {
  apiUnreachable,
  checkPermissions,
  leasePermissions,
  permissionsTo,
  REVIEW_PERMISSIONS,
} from '../../core/service/cluster-access.js'
import { codeOf, InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { clusterUid, type Permission } from '../../lib/kube/cluster.js'
import { CSR_GROUP, KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { KUBE_SYSTEM } from '../../lib/kube/object.js'
import type { SignerOptions } from './flags.js'
import { INVENTORY_CONFIGMAP, INVENTORY_NAME } from './inventory-configmap/format.js'
import { hasPolicy } from './policy.js'
import type { Sources } from './sources/sources.js'

export const LEASE = 'certlet-signer'

/** Returns the tenant cluster's UID. A user who may not read it is accepted only if no folder has pinned a UID. */
export async function checkAccess(options: SignerOptions): Promise<string | undefined> {
  const { tenant, infra, namespace, dir, ca, reviews } = options
  const pinned = dir === undefined ? undefined : readClusterRecord(dir)
  const uid = await clusterUid(tenant, {}).catch((error: unknown) => {
    if (codeOf(error) !== 'api-forbidden') throw error
    return undefined
  })
  if (uid !== undefined) refuseOtherCluster(pinned, uid, tenant)
  const uses = { signs: ca.from !== 'approve-only', inventoryConfigMap: !dir, reviews, pin: pinned !== undefined }
  const inTenant = tenantPermissions(uses)
  const inInfra = infraPermissions(namespace, ca.from === 'secret' ? ca.name : undefined)
  await refuseMissingPermissions(tenant, infra === tenant ? [...inTenant, ...inInfra] : inTenant)
  if (infra !== tenant) await refuseMissingPermissions(infra, inInfra)
  if (pinned && uid === undefined) throw apiUnreachable('the UID of kube-system could not be read')
  return uid
}

/** A missing or damaged Secret or ConfigMap is no reason to exit: the operator can repair it while the signer waits. */
export async function checkSources({ policy, dir }: SignerOptions, sources: Sources): Promise<void> {
  await Promise.all(sources.informers.map(({ synced }) => synced))
  await sources.signing?.().catch((error: unknown) => {
    if (codeOf(error) === 'other-cluster') throw error
  })
  // If the flags alone are a policy, an unreadable inventory is left for /readyz to report.
  if (hasPolicy(policy, { nodes: new Map() }) || hasPolicy(policy, await sources.inventory())) return
  const inventory = dir === undefined ? INVENTORY_CONFIGMAP : 'certlet.yaml'
  throw new InputError(
    'no-policy',
    `there is no policy: no --allow-cidr, no --allow-dns-suffix, and no node in ${inventory}`,
    "Give --allow-cidr the nodes' network, or record them: certlet node import --from-cluster",
  )
}

/** What the signer needs in the cluster whose kubelets it serves. */
export function tenantPermissions(
  uses: Record<'signs' | 'inventoryConfigMap' | 'reviews' | 'pin', boolean>,
): Permission[] {
  const csrs = { group: CSR_GROUP, resource: 'certificatesigningrequests' }
  const signer = { group: CSR_GROUP, resource: 'signers', name: KUBELET_SERVING_SIGNER }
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
    ...(uses.reviews ? REVIEW_PERMISSIONS : []),
    ...(uses.pin ? permissionsTo('get', { resource: 'namespaces', namespace: KUBE_SYSTEM, name: KUBE_SYSTEM }) : []),
  ]
}

/** What it needs in the cluster that holds the Lease and the Secret. */
export function infraPermissions(namespace: string, secret: string | undefined): Permission[] {
  return [
    ...leasePermissions(namespace, LEASE),
    ...(secret === undefined ? [] : permissionsTo('list watch', { resource: 'secrets', namespace, name: secret })),
  ]
}

async function refuseMissingPermissions(client: KubeClient, needed: readonly Permission[]): Promise<void> {
  const cause = await checkPermissions(client, needed)
  if (cause) throw new InputError('missing-rights', cause, 'Grant these rights; "certlet manifests" prints the roles.')
}
