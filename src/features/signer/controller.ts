// Decides the cluster's kubelet-serving CSRs. Every replica watches, so that one that takes over has nothing to learn.
import { setMaxListeners } from 'node:events'
import { hostname } from 'node:os'
import type { Registry } from 'prom-client'
import { errorFields, type Log } from '../../core/service/log.js'
import type { Signing } from '../../core/service/own-certificate.js'
import { SECOND, YEAR } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { KUBELET_SERVING_SIGNER } from '../../lib/kube/csr.js'
import { EventRecorder } from '../../lib/kube/events.js'
import { auditor } from './audit.js'
import { Backlog, SIGNING_CONCURRENCY } from './backlog.js'
import { ClusterFacts } from './cluster-facts.js'
import { attempt, type CsrJob } from './decide.js'
import type { Facts, SignerPolicy } from './policy.js'
import { followRequests, type Summary } from './requests.js'
import type { SignerInventory } from './seams.js'

export interface SignerOptions {
  /** The tenant's. */
  client: KubeClient
  policy: SignerPolicy
  /** Fails while the inventory is stale, and then nothing is decided. */
  inventory(): Promise<SignerInventory>
  /** Undefined: approve only. */
  signing: (() => Promise<Signing>) | undefined
  /** The longest lifetime that is approved where certlet does not sign. Default: the inventory's, or a year. */
  lifetimeMs?: number | undefined
  /** How long a request waits for its Node to show an address. A kubelet reports its status every 10 s. */
  patienceMs?: number
  log: Log
  metrics: Registry
}

export interface Signer {
  /** Run it while this replica leads. It ends once `signal` has aborted and no write is under way. */
  work(signal: AbortSignal): Promise<void>
  /** Why this replica could decide nothing now. */
  trouble(): string | undefined
  describe(): object
  close(): Promise<void>
}

export async function startSigner(options: SignerOptions): Promise<Signer> {
  const { client, policy, signing, lifetimeMs, patienceMs = 15 * SECOND, log } = options
  const closed = new AbortController()
  const cluster = new ClusterFacts(client, log)
  const { claims } = cluster
  let backlog: Backlog<CsrJob> | undefined
  let working: Promise<void> | undefined
  const reportedRivals = new WeakSet<Summary>()

  const notice = (name: string, now?: Summary, before?: Summary): void => {
    if (!now) return
    const known = before?.uid === now.uid ? before : undefined
    if (known && reportedRivals.has(known)) reportedRivals.add(now)
    if (!backlog) return
    if (now.pending && !known?.pending) backlog.add({ name, uid: now.uid, owner: now.requester })
    if (!now.rival || reportedRivals.has(now)) return
    reportedRivals.add(now)
    audit.rival(name, now)
  }
  const requests = followRequests(client, claims, {
    onChange: notice,
    onTrouble: (error) =>
      log('warn', 'watch-failed', { resource: 'certificatesigningrequests', ...errorFields(error) }),
  })
  const events = new EventRecorder(client, {
    component: 'certlet-signer',
    instance: hostname(),
    onError: (error) => log('warn', 'event-failed', errorFields(error)),
  })
  const audit = auditor(log, options.metrics, events, {
    backlog: () => [...requests.items.values()].filter(({ pending }) => pending).length,
    expiries: () => claims.expiries(),
  })

  const trouble = (): string | undefined => {
    const csrs = requests.staleReason()
    return csrs === undefined ? cluster.trouble() : `CSRs: ${csrs}`
  }
  const facts = async (): Promise<Facts> => {
    const inventory = await options.inventory()
    const { serviceRanges = [], apiEndpoints = [] } = cluster.reserved ?? {}
    // The CA has a say in the lifetime only later, so that a denial does not wait for Vault.
    const limits = {
      approveOnly: !signing,
      lifetimeMs: signing ? Infinity : (lifetimeMs ?? inventory.lifetimeMs ?? YEAR),
    }
    const reserved = { serviceRanges, apiEndpoints: [...apiEndpoints, ...inventory.apiEndpoints] }
    return { policy, inventory, claims, ...reserved, ...limits }
  }
  const work = async (leading: AbortSignal, earlier: Promise<void> | undefined): Promise<void> => {
    await earlier
    const signal = AbortSignal.any([leading, closed.signal])
    setMaxListeners(0, signal)
    const desk = { client, requests, claims, audit, facts, signing, patienceMs, signal }
    backlog = new Backlog(
      () => trouble() === undefined,
      (job) => attempt(job, desk),
    )
    for (const [name, summary] of requests.items) notice(name, summary)
    await backlog.run(signal)
    backlog = undefined
  }

  return {
    trouble,
    work(signal) {
      working = work(signal, working)
      return working
    },
    describe: () => ({
      signerName: KUBELET_SERVING_SIGNER,
      approveOnly: !signing,
      allowCidrs: policy.allowCidrs,
      dnsSuffixes: policy.dnsSuffixes,
      serviceRanges: cluster.reserved?.serviceRanges,
      apiEndpoints: cluster.reserved?.apiEndpoints,
      concurrency: SIGNING_CONCURRENCY,
    }),
    async close() {
      closed.abort()
      requests.close()
      cluster.close()
      await working
      await events.close()
    },
  }
}
