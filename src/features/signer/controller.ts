// Decides the cluster's kubelet-serving CSRs. Every replica watches, so that a standby can take over at once.
import { setMaxListeners } from 'node:events'
import { hostname } from 'node:os'
import { errorFields, type Log } from '../../core/service/log.js'
import type { Metrics } from '../../core/service/metrics.js'
import { SECOND, YEAR } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { EventRecorder } from '../../lib/kube/events.js'
import { createAudit } from './audit.js'
import { Backlog, SIGNING_CONCURRENCY } from './backlog.js'
import { ClusterWatch } from './cluster-watch.js'
import { type CsrSummary, CsrWatch } from './csr-watch.js'
import { CsrJob, type SignerContext } from './decide.js'
import type { SignerPolicy } from './names.js'
import type { PolicyFacts } from './policy.js'
import type { Sources } from './sources/sources.js'

interface ControllerOptions extends Pick<Sources, 'inventory' | 'signing'> {
  /** For the tenant cluster. */
  client: KubeClient
  policy: SignerPolicy
  /** The longest lifetime to approve if certlet does not sign. Default: the inventory's, or a year. */
  lifetimeMs?: number | undefined
  /** How long a request waits for its Node to show an address. A kubelet reports its status every 10 s. */
  graceMs?: number
  log: Log
  metrics: Metrics
}

export type Controller = ReturnType<typeof startController>

export function startController(options: ControllerOptions) {
  const { client, policy, signing, lifetimeMs, graceMs = 15 * SECOND, log, metrics } = options
  const cluster = new ClusterWatch(client, log)
  const { claims } = cluster
  const csrs = new CsrWatch(client, claims, log, onCsrChange)
  const events = new EventRecorder(client, {
    component: 'certlet-signer',
    instance: hostname(),
    onError: (error) => log('warn', 'event-failed', errorFields(error)),
  })
  const audit = createAudit(log, metrics, events)
  const countPending = () => [...csrs.informer.items.values()].filter(({ pending }) => pending).length
  metrics.gauge('backlog', 'CSRs that nobody has decided.', countPending)
  metrics.nodeExpiryGauge('When the certificate last issued to a node expires.', async () => claims.expiries())

  /** Set while this replica leads. */
  let leading: { backlog: Backlog; context: SignerContext } | undefined
  const reportedRivals = new WeakSet<CsrSummary>()

  function onCsrChange(name: string, now?: CsrSummary, before?: CsrSummary): void {
    if (!now) return
    const known = before?.uid === now.uid ? before : undefined
    if (known && reportedRivals.has(known)) reportedRivals.add(now)
    if (!leading) return
    if (now.pending && !known?.pending) leading.backlog.add(new CsrJob(name, now.uid, now.requester, leading.context))
    if (!now.rival || reportedRivals.has(now)) return
    reportedRivals.add(now)
    audit.decidedByRival(name, now)
  }

  /** Why this replica cannot decide anything now. */
  function staleReason(): string | undefined {
    const stale = csrs.informer.staleReason()
    return stale === undefined ? cluster.staleReason() : `CSRs: ${stale}`
  }

  async function facts(): Promise<PolicyFacts> {
    const inventory = await options.inventory()
    const { serviceRanges = [], apiEndpoints = [] } = cluster.reserved ?? {}
    return {
      policy,
      inventory,
      claims,
      serviceRanges,
      apiEndpoints: [...apiEndpoints, ...inventory.apiEndpoints],
      approveOnly: !signing,
      // The CA limits the lifetime later, so that a denial does not wait for Vault.
      lifetimeMs: signing ? Infinity : (lifetimeMs ?? inventory.lifetimeMs ?? YEAR),
    }
  }

  /** Call it while this replica leads. It ends once `signal` has aborted and no write is in flight. */
  async function run(signal: AbortSignal): Promise<void> {
    setMaxListeners(0, signal)
    const backlog = new Backlog(() => staleReason() === undefined)
    leading = { backlog, context: { client, csrs, claims, audit, facts, signing, graceMs, signal } }
    for (const [name, summary] of csrs.informer.items) onCsrChange(name, summary)
    await backlog.run(signal)
    leading = undefined
  }

  return {
    staleReason,
    run,
    describe: () => ({
      signerName: KUBELET_SERVING_SIGNER,
      approveOnly: !signing,
      ...policy,
      serviceRanges: cluster.reserved?.serviceRanges,
      apiEndpoints: cluster.reserved?.apiEndpoints,
      concurrency: SIGNING_CONCURRENCY,
    }),
    /** Call it once `run` has ended. */
    async close(): Promise<void> {
      csrs.informer.close()
      cluster.close()
      await events.close()
    },
  }
}
