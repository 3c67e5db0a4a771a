// One replica of the signer: its start-up, its readiness, and the leader election.

import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { hostname } from 'node:os'
import { setTimeout as sleep } from 'node:timers/promises'
import { errorFields } from '../../core/service/log.js'
import { readiness } from '../../core/service/readiness.js'
import type { Service, ServiceParts } from '../../core/service/serve.js'
import { SECOND } from '../../lib/duration.js'
import { LeaderElection } from '../../lib/kube/leader-election.js'
import { pause } from '../../lib/poll.js'
import { type Controller, startController } from './controller.js'
import type { SignerOptions } from './flags.js'
import { reviewAuthorizer } from './metrics-auth.js'
import { signerCertificate } from './own-certificate.js'
import { apiUnreachable, openSources } from './sources/sources.js'
import { checkAccess, checkSources, LEASE, StartupChecks } from './startup-checks.js'

const STALE_VIEW = 'its view of the cluster is not current'
/** How long start-up waits for the checks, so that a refusal comes before any port is opened. */
const FIRST_ATTEMPT_MS = 10 * SECOND
/** For this long after the start, waiting for the first lists is not logged as an error. A failed request still is. */
const FIRST_LISTS_MS = 30 * SECOND
/** Longer than an attempt at the Lease plus the pause after it. */
const LEASE_QUIET_MS = 8 * SECOND
const MAX_LEASE_FAILURES = 3

/** Throws if a start-up check refuses. If the API server is down, `run` finishes the checks. */
export async function openReplica(options: SignerOptions, { names, log, metrics }: ServiceParts): Promise<Service> {
  const { tenant, infra, namespace, dir, ca, policy, lifetimeMs } = options
  const identity = `${hostname()}_${randomBytes(4).toString('hex')}`
  let uid: string | undefined
  let controller: Controller | undefined
  let election: LeaderElection | undefined
  let fingerprint: string | undefined
  const sources = await openSources(options, log, () => uid)
  const close = async (): Promise<void> => {
    await election?.stop()
    await controller?.close()
    for (const informer of sources.informers) informer.close()
    for (const client of new Set([tenant, infra])) client.close()
  }
  const check = async (): Promise<void> => {
    uid = await checkAccess(options)
    await checkSources(options, sources)
  }
  const startup = new StartupChecks(check, log)
  const firstAttempt = startup.attempt()
  await Promise.race([firstAttempt, sleep(FIRST_ATTEMPT_MS, undefined, { ref: false })]).catch(async (error) => {
    await close()
    throw error
  })

  const readCa = async (): Promise<void> => {
    const signing = await sources.signing?.().catch((error: unknown) => {
      fingerprint = undefined
      throw error
    })
    fingerprint = signing?.certificate.fingerprint
  }
  // The leader election reports only failures, so a run of them counts as over after a quiet period.
  let leaseFailures: { count: number; last?: unknown; overAt: number } = { count: 0, overAt: 0 }
  const recentLeaseFailures = (): number => (performance.now() < leaseFailures.overAt ? leaseFailures.count : 0)
  const checkView = (): void => {
    const stale = controller ? controller.staleReason() : 'it is starting'
    if (stale !== undefined) throw apiUnreachable(stale)
  }
  let firstListsDue = Number.POSITIVE_INFINITY
  const ready = readiness(
    {
      'it waits for Kubernetes': () => startup.problem && Promise.reject(startup.problem),
      'it cannot reach the Lease': () =>
        recentLeaseFailures() >= MAX_LEASE_FAILURES && Promise.reject(leaseFailures.last),
      'it has no inventory to go by': sources.inventory,
      'it cannot sign': readCa,
      [STALE_VIEW]: checkView,
    },
    log,
    (problem) => problem === STALE_VIEW && performance.now() < firstListsDue,
  )
  const annotations = (): Record<string, string> => {
    if (!sources.signing) return { 'certlet.io/approve-only': 'true' }
    return fingerprint ? { 'certlet.io/ca': fingerprint } : {}
  }
  const isLeader = (): boolean => election?.isLeader() === true
  metrics.gauge('leader', 'Whether this replica holds the Lease.', () => Number(isLeader()))

  async function joinElection(): Promise<void> {
    firstListsDue = performance.now() + FIRST_LISTS_MS
    const started = startController({ ...sources, client: tenant, policy, lifetimeMs, log, metrics })
    controller = started
    await readCa().catch(() => {})
    const onError = (error: unknown): void => {
      leaseFailures = { count: recentLeaseFailures() + 1, last: error, overAt: performance.now() + LEASE_QUIET_MS }
      log('warn', 'lease-failed', errorFields(error))
    }
    const lease = { namespace, name: LEASE, identity, annotations, onError }
    election = new LeaderElection(infra, lease, async (signal) => {
      log('info', 'leading', { identity })
      await started.run(signal).finally(() => log('info', 'not-leading', { identity }))
    })
  }

  return {
    dir,
    routes: {},
    ready,
    certificate: signerCertificate(sources.signing, names, log),
    authorize: options.reviews ? reviewAuthorizer(tenant, log) : undefined,
    startupFields: { identity, lease: `${namespace}/${LEASE}`, signs: ca.from },
    describe: () => ({
      ...controller?.describe(),
      tenant: tenant.config.server.origin,
      home: infra.config.server.origin,
      lease: { namespace, name: LEASE, identity, leader: isLeader() },
      ca: { from: ca.from, fingerprint },
      inventory: dir === undefined ? 'configmap' : 'folder',
      lifetimeMs,
    }),
    async run(stop: AbortSignal): Promise<void> {
      try {
        await Promise.race([firstAttempt.then(() => startup.retry(stop)), stop.aborted || once(stop, 'abort')])
        if (!stop.aborted) await joinElection()
        // Polling keeps the log and the Lease's CA annotation up to date, even if nobody asks /readyz.
        while (!stop.aborted) {
          await pause(SECOND, stop)
          await Promise.race([ready(), pause(SECOND, stop)])
        }
      } finally {
        await close()
      }
    },
  }
}
