import type { Context } from '../../../core/context/context.js'
import { readTrustRecord } from '../../../core/folder/trust-record.js'
import { CertletError, InputError } from '../../../lib/errors.js'
import { listed } from '../../../lib/text.js'
import type { TrustReport } from '../../trust/index.js'
import { applyTrust, findOutdatedClients, findOutdatedUnmanagedClients } from '../../trust/index.js'

/** Whether `trust apply` has put the API servers and metrics-server into certlet's care. */
export const hasClients = (context: Context): boolean => readTrustRecord(context.folder.dir) !== undefined

/** Once something has changed, the lack is a failure, and no longer bad input. */
export function requireCluster(context: Context, Failure: typeof CertletError = InputError): void {
  if (context.cluster.api || !hasClients(context)) return
  throw new Failure(
    'no-kubeconfig',
    'trust apply has run, so the API servers must follow the bundle, and Kubernetes cannot be asked',
    'Give a kubeconfig that works with --kubeconfig, and run the command again.',
  )
}

/** Brings the clients to the folder's bundle. One that has it already is not restarted. */
export async function updateClients(context: Context, force: boolean, settleMs: number): Promise<TrustReport> {
  if (!hasClients(context)) return { apiServers: [], steps: [], notices: [] }
  requireCluster(context, CertletError)
  return applyTrust(context, { force, settleMs })
}

export async function laggingClients(context: Context): Promise<string[]> {
  if (!hasClients(context)) return findOutdatedUnmanagedClients(context)
  requireCluster(context)
  return findOutdatedClients(context)
}

export async function refuseLaggingClients(context: Context): Promise<void> {
  const lagging = await laggingClients(context)
  if (lagging.length === 0) return
  const cause = `not every client has loaded the bundle: ${listed(lagging)}`
  throw new CertletError('clients-lag', cause, 'Run certlet trust apply, and then this again.')
}
