import { SECOND } from '../../lib/duration.js'
import { CertletError, InputError } from '../../lib/errors.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { missingPermissions, type Permission } from '../../lib/kube/cluster.js'
import { quoted } from '../../lib/text.js'
import { isNamed } from '../context/cluster-api.js'
import { readClusterRecord } from '../folder/cluster-record.js'

export const KUBE_TIMEOUT_MS = 20 * SECOND

export const apiUnreachable = (cause: string) => new CertletError('api-unreachable', cause, 'Check the API server.')

/** A service grants names in its cluster, so it must not use whichever cluster the shell's kubeconfig points at. */
export function refuseGuessedCluster(dir: string, choice: Parameters<typeof isNamed>[0]): void {
  if (isNamed(choice) || readClusterRecord(dir)) return
  throw new InputError(
    'cluster-not-pinned',
    "this folder is not pinned to a cluster, and the shell's kubeconfig may lead to a different one",
    'Name the cluster with --kubeconfig or --context, or pin it first: certlet node import --from-cluster',
  )
}

/** `verbs` are separated by spaces, as in "get list watch". */
export const permissionsTo = (verbs: string, target: Omit<Permission, 'verb'>): Permission[] =>
  verbs.split(' ').map((verb) => ({ verb, ...target }))

/** For a leader election. */
export function leasePermissions(namespace: string, name: string): Permission[] {
  const leases = { group: 'coordination.k8s.io', resource: 'leases', namespace }
  return [...permissionsTo('get update', { ...leases, name }), ...permissionsTo('create', leases)]
}

/** For --metrics-auth kubernetes. */
export const REVIEW_PERMISSIONS: readonly Permission[] = [
  ...permissionsTo('create', { group: 'authentication.k8s.io', resource: 'tokenreviews' }),
  ...permissionsTo('create', { group: 'authorization.k8s.io', resource: 'subjectaccessreviews' }),
]

/** An error message that lists what the client's user lacks, or undefined if it has every permission. */
export async function checkPermissions(client: KubeClient, needed: readonly Permission[]): Promise<string | undefined> {
  const missing = await missingPermissions(client, needed)
  if (missing.length === 0) return undefined
  const { context, server } = client.config
  return `the user of context ${quoted(context)} at ${server.origin} may not: ${missing.join(', ')}`
}
