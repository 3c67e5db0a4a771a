// The clients that verify kubelets: the API servers and metrics-server.

import type { Context } from '../../../core/context/context.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { readTrustRecord } from '../../../core/folder/trust-record.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import { findOutdatedClients, findOutdatedUnmanagedClients } from '../../trust/index.js'

/** True once `trust apply` has run. */
export const managesClients = ({ dir }: ClusterFolder): boolean => readTrustRecord(dir) !== undefined

/** Pass CertletError once something has changed: the missing API is then a failure, not bad input. */
export function requireClusterApi(
  context: Pick<Context, 'folder' | 'cluster'>,
  Failure: typeof CertletError = InputError,
): void {
  if (context.cluster.api || !managesClients(context.folder)) return
  throw new Failure(
    'no-kubeconfig',
    'trust apply has run, so the API servers need the new bundle, but the Kubernetes API is not available',
    'Give a kubeconfig that works with --kubeconfig, and run the command again.',
  )
}

export async function outdatedClients(context: Context): Promise<string[]> {
  requireClusterApi(context)
  return managesClients(context.folder) ? findOutdatedClients(context) : findOutdatedUnmanagedClients(context)
}

export async function refuseOutdatedClients(context: Context): Promise<void> {
  const outdated = await outdatedClients(context)
  if (outdated.length === 0) return
  const cause = `not every client has loaded the bundle: ${listed(outdated)}`
  throw new CertletError('clients-lag', cause, 'Run certlet trust apply, and then this again.')
}
