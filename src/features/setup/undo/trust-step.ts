import type { Context } from '../../../core/context/context.js'
import { readTrustRecord } from '../../../core/folder/trust-record.js'
import { namesOf } from '../../../lib/collections.js'
import { MINUTE, SECOND } from '../../../lib/duration.js'
import { asCertletError, codeOf, InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { isReady } from '../../../lib/kube/nodes.js'
import { pollUntil } from '../../../lib/poll.js'
import { INVENTORY_CONFIGMAP } from '../../signer/index.js'
import { FOREIGN_FLAG, findMetricsServer, mountsBundle, removeTrust } from '../../trust/index.js'
import type { SetupOptions } from '../options.js'
import { apiOf, type Step } from '../step.js'
import { describeApiRestarts } from '../trust-steps.js'

const OTHER_CLIENTS =
  'Any other client that verifies kubelets with this CA, such as Prometheus, must stop doing so first.'
const EARLIER_CA_HINT =
  'It verified with that CA before setup, so first give the kubelets certificates from it, and run this again. ' +
  'With --force, logs, exec or metrics stop working until they have one.'

/** `trust remove`. */
export async function planTrustUndo(
  context: Context,
  options: SetupOptions,
): Promise<{ steps: Step[]; warnings: string[] }> {
  if (!options.force) await refuseManagedMetricsServer((await apiOf(context)).client)
  const { apiServers, steps, notices, outage } = await remove(context, options).catch((error: unknown) => {
    if (codeOf(error) !== 'client-would-reject') throw error
    throw new InputError('client-would-reject', asCertletError(error).message, EARLIER_CA_HINT)
  })
  if (!options.force && notices.some((notice) => notice.startsWith(FOREIGN_FLAG))) {
    const hint = 'Take it out at its source, and run this again. Otherwise an upgrade would name a file that is gone.'
    throw new InputError('flag-would-return', FOREIGN_FLAG, hint)
  }
  const restarting = namesOf(apiServers.filter(({ outcome }) => outcome !== 'skipped'))
  const isNeeded = restarting.length + steps.length + notices.length > 0 || readTrustRecord(context.folder.dir)
  if (!isNeeded) return { steps: [], warnings: [] }
  const step: Step = {
    id: 'trust',
    title: 'Have the API servers and metrics-server stop verifying kubelets with this CA',
    details: describeApiRestarts(restarting),
    changes: steps.map(({ title }) => title),
    apply: (later) => removeAndAwaitNodes(later, options),
  }
  return { steps: [step], warnings: [...(outage ? [`${outage}.`] : []), ...notices, OTHER_CLIENTS] }
}

/** Throws unless everything was put back, since no kubelet may lose its certificate while a client verifies it. */
async function remove(context: Context, { force, settleMs, apiServerTimeoutMs }: SetupOptions) {
  await apiOf(context)
  const report = await removeTrust(context, { force, settleMs, apiServerTimeoutMs, showsOutage: context.dryRun })
  const [first, ...others] = report.errors
  for (const error of others) context.progress.fail(error)
  if (first) throw first
  // That ConfigMap goes later, with the signer.
  return { ...report, notices: report.notices.filter((notice) => !notice.startsWith(INVENTORY_CONFIGMAP)) }
}

/** A kubelet that lost its API server for a while can count as NotReady, and the next steps could not reach it by pod. */
async function removeAndAwaitNodes(context: Context, options: SetupOptions): Promise<string[]> {
  const readyNodes = async (): Promise<string[]> =>
    (await apiOf(context)).client.list('/api/v1/nodes', (node) =>
      isReady(node) ? textAt(node, 'metadata', 'name') : undefined,
    )
  const before = await readyNodes()
  const { notices } = await remove(context, options)
  await pollUntil(
    async () => new Set(await readyNodes().catch(() => [])),
    (ready) => before.every((name) => ready.has(name)),
    { timeoutMs: MINUTE, intervalMs: 2 * SECOND, signal: context.interrupt },
  )
  return notices
}

async function refuseManagedMetricsServer(client: KubeClient): Promise<void> {
  const server = await findMetricsServer(client)
  if (!server?.manager || !mountsBundle(server.deployment)) return
  const cause = `${server.title} verifies kubelets with this CA, and is managed by ${server.manager}`
  const hint = 'There, replace its CA flag and that volume with --kubelet-insecure-tls. Then run this again.'
  throw new InputError('client-would-reject', cause, hint)
}
