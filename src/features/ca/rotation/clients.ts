// Besides the nodes, these must follow a rotation: the API servers, metrics-server and the signer.
import type { Context } from '../../../core/context/context.js'
import type { ClusterFolder } from '../../../core/folder/folder.js'
import { readTrustRecord } from '../../../core/folder/trust-record.js'
import { allLeases } from '../../../core/managers/signer-leases.js'
import { SECOND } from '../../../lib/duration.js'
import { asCertletError, CertletError, InputError } from '../../../lib/errors.js'
import { pollUntil } from '../../../lib/poll.js'
import { listed, printable } from '../../../lib/text.js'
import { caSecretLag } from '../../signer/index.js'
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

/** Why a signer may still issue from another CA than the one that signs now. Waits up to `timeoutMs` for it to reload. */
export async function signerLag(context: Context, timeoutMs = 0): Promise<CertletError | undefined> {
  const lag = (cause: string, hint = '') =>
    new CertletError('signer-lags', cause, `${hint} Then run this again.`.trim())
  const secret = await caSecretLag(context)
  if (secret) return lag(`the signer may still use another CA: ${secret}`)
  const [signing] = context.cas.bundle
  const findOutdated = async () =>
    (await allLeases(context)).find(({ live, ca }) => live && ca && ca !== signing.fingerprint)
  const polling = { timeoutMs, intervalMs: SECOND / 2, signal: context.interrupt }
  const lease = await pollUntil(findOutdated, (found) => !found, polling).catch(asCertletError)
  if (lease instanceof CertletError)
    return lag(`the signer may still use another CA: its Lease could not be read: ${lease.message}`, lease.hint)
  if (!lease) return undefined
  const cause = `the signer with the Lease ${printable(lease.name)} does not sign with ${signing.subject}`
  return lag(cause, 'Update its folder, or its Secret with certlet pki push.')
}
