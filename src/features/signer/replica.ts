// One replica of the signer: its start-up, its readiness, and the leader election.

import { Candidacy } from '../../core/service/candidacy.js'
import { apiUnreachable } from '../../core/service/cluster-access.js'
import { reviewAuthorizer } from '../../core/service/metrics-auth.js'
import { ownCertificate } from '../../core/service/own-certificate.js'
import { readiness } from '../../core/service/readiness.js'
import type { Service, ServiceParts } from '../../core/service/serve.js'
import { StartupChecks } from '../../core/service/startup-checks.js'
import { SECOND } from '../../lib/duration.js'
import { pause } from '../../lib/poll.js'
import { type Controller, startController } from './controller.js'
import type { SignerOptions } from './flags.js'
import { openSources } from './sources/sources.js'
import { checkAccess, checkSources, LEASE } from './startup-checks.js'

const STALE_VIEW = 'its view of the cluster is not current'
/** For this long after the start, waiting for the first lists is not logged as an error. A failed request still is. */
const FIRST_LISTS_MS = 30 * SECOND

/** Throws if a start-up check refuses. If the API server is down, `run` finishes the checks. */
export async function openReplica(options: SignerOptions, { names, log, metrics }: ServiceParts): Promise<Service> {
  const { tenant, infra, namespace, dir, ca, policy, lifetimeMs } = options
  const candidacy = new Candidacy(infra, { namespace, name: LEASE }, { log, metrics })
  let uid: string | undefined
  let controller: Controller | undefined
  let fingerprint: string | undefined
  const sources = await openSources(options, log, () => uid)
  const close = async (): Promise<void> => {
    await candidacy.stop()
    await controller?.close()
    for (const informer of sources.informers) informer.close()
    for (const client of new Set([tenant, infra])) client.close()
  }
  const check = async (): Promise<void> => {
    uid = await checkAccess(options)
    await checkSources(options, sources)
  }
  const startup = new StartupChecks(check, log)
  await startup.begin().catch(async (error: unknown) => {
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
  const checkView = (): void => {
    const stale = controller ? controller.staleReason() : 'it is starting'
    if (stale !== undefined) throw apiUnreachable(stale)
  }
  let firstListsDue = Number.POSITIVE_INFINITY
  const ready = readiness(
    {
      'it waits for Kubernetes': () => startup.problem && Promise.reject(startup.problem),
      'it cannot reach the Lease': () => candidacy.check(),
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

  async function joinElection(): Promise<void> {
    firstListsDue = performance.now() + FIRST_LISTS_MS
    const started = startController({ ...sources, client: tenant, policy, lifetimeMs, log, metrics })
    controller = started
    await readCa().catch(() => {})
    candidacy.start(annotations, (signal) => started.run(signal))
  }

  return {
    dir,
    routes: {},
    ready,
    certificate: ownCertificate('signer', names, log, sources.signing),
    authorize: options.reviews ? reviewAuthorizer(tenant, log) : undefined,
    startupFields: { identity: candidacy.identity, lease: `${namespace}/${LEASE}`, signs: ca.from },
    describe: () => ({
      ...controller?.describe(),
      tenant: tenant.config.server.origin,
      home: infra.config.server.origin,
      lease: candidacy.describe(),
      ca: { from: ca.from, fingerprint },
      inventory: dir === undefined ? 'configmap' : 'folder',
      lifetimeMs,
    }),
    async run(stop: AbortSignal): Promise<void> {
      try {
        await startup.finish(stop)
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
