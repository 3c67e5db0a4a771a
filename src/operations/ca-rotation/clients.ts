import { readTrustRecord } from '../../cluster/trust-record.js'
import { CertletError, InputError } from '../../errors.js'
import { listed } from '../../text.js'
import type { Run } from '../run.js'
import type { TrustReport } from '../trust/apply.js'

/** Whether `trust apply` has put the API servers and metrics-server into certlet's care. */
export const hasClients = (run: Run): boolean => readTrustRecord(run.folder.dir) !== undefined

/** Once something has changed, the lack is a failure, and no longer bad input. */
export function requireCluster(run: Run, Failure: typeof CertletError = InputError): void {
  if (run.cluster || !hasClients(run)) return
  throw new Failure(
    'no-kubeconfig',
    'trust apply has run, so the API servers must follow the bundle, and Kubernetes cannot be asked',
    'Give a kubeconfig that works with --kubeconfig, and run the command again.',
  )
}

/** Brings the clients to the folder's bundle. One that has it already is not restarted. */
export async function updateClients(run: Run, force: boolean, settleMs: number): Promise<TrustReport> {
  if (!hasClients(run)) return { apiServers: [], steps: [], notices: [] }
  requireCluster(run, CertletError)
  const { applyTrust } = await import('../trust/apply.js')
  return applyTrust(run, { force, settleMs })
}

export async function laggingClients(run: Run): Promise<string[]> {
  if (!hasClients(run)) return (await import('../trust/lag.js')).unmanagedLag(run)
  requireCluster(run)
  const { trustLag } = await import('../trust/lag.js')
  return trustLag(run)
}

export async function refuseLaggingClients(run: Run): Promise<void> {
  const lagging = await laggingClients(run)
  if (lagging.length === 0) return
  const cause = `not every client has loaded the bundle: ${listed(lagging)}`
  throw new CertletError('clients-lag', cause, 'Run certlet trust apply, and then this again.')
}
