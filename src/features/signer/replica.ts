// One replica of the signer: its sources, the checks at its start, and its turn as the leader.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { hostname } from 'node:os'
import { Gauge, type Registry } from 'prom-client'
import { errorFields } from '../../core/service/log.js'
import { readiness } from '../../core/service/readiness.js'
import { SECOND } from '../../lib/duration.js'
import { type LeaderElection, startLeaderElection } from '../../lib/kube/leader-election.js'
import { pause } from '../../lib/kube/pause.js'
import { Admission } from './admission.js'
import { checkAccess, checkSources, type Plan, refuseTrouble, Setbacks } from './checks.js'
import { type Signer, startSigner } from './controller.js'
import { reviewAuthorizer } from './metrics-auth.js'
import { LEASE } from './permissions.js'
import { ownPair } from './sources/own-pair.js'
import { openSources } from './sources/sources.js'

const NO_VIEW = 'its view of the cluster is not current'
/** For so long, the wait for the first lists is part of starting. A request that fails is logged at once. */
const FIRST_LISTS = 30 * SECOND

export interface ReplicaOptions extends Plan {
  /** For its own certificate. */
  names: string[]
  metrics: Registry
}

/** Throws if it is refused. If Kubernetes is away, that is left to `run`. */
export async function openReplica(options: ReplicaOptions) {
  const { tenant, home, namespace, dir, ca, policy, log, metrics } = options
  const identity = `${hostname()}_${randomBytes(4).toString('hex')}`
  const closed = new AbortController()
  let uid: string | undefined
  let signer: Signer | undefined
  let leadership: LeaderElection | undefined
  let fingerprint: string | undefined
  const sources = await openSources(options, () => uid)
  const close = async (): Promise<void> => {
    closed.abort()
    await leadership?.stop()
    await signer?.close()
    sources.close()
    for (const client of new Set([tenant, home])) client.close()
  }
  const check = async (): Promise<void> => {
    uid = await checkAccess(options)
    await checkSources(options, sources)
  }
  const admission = new Admission(check, closed.signal, log)
  await admission.firstWord.catch(async (error: unknown) => {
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
  const leaseSetbacks = new Setbacks()
  let listsDue = Number.POSITIVE_INFINITY
  const ready = readiness(
    {
      'it waits for Kubernetes': () => admission.problem && Promise.reject(admission.problem),
      'it cannot reach the Lease': () => leaseSetbacks.check(),
      'it has no inventory to go by': sources.inventory,
      'it cannot sign': readCa,
      [NO_VIEW]: () => refuseTrouble(signer ? signer.trouble() : 'it is starting'),
    },
    log,
    (meaning) => meaning === NO_VIEW && performance.now() < listsDue,
  )
  const annotations = (): Record<string, string> =>
    sources.signing ? (fingerprint ? { 'certlet.io/ca': fingerprint } : {}) : { 'certlet.io/approve-only': 'true' }
  const isLeader = (): boolean => leadership?.isLeader() === true
  new Gauge({
    name: 'certlet_signer_leader',
    help: 'Whether this replica holds the Lease.',
    registers: [metrics],
    collect() {
      this.set(Number(isLeader()))
    },
  })

  async function stand(): Promise<void> {
    const { inventory, signing } = sources
    const lifetimeMs = options.lifetimeMs
    listsDue = performance.now() + FIRST_LISTS
    const started = await startSigner({ client: tenant, policy, inventory, signing, lifetimeMs, log, metrics })
    signer = started
    await readCa().catch(() => {})
    const onTrouble = (error: unknown): void => {
      leaseSetbacks.note(error)
      log('warn', 'lease-failed', errorFields(error))
    }
    leadership = startLeaderElection(
      home,
      { namespace, name: LEASE, identity, annotations, onError: onTrouble },
      async (signal) => {
        log('info', 'leading', { identity })
        await started.work(signal).finally(() => log('info', 'not-leading', { identity }))
      },
    )
  }

  return {
    dir,
    routes: {},
    ready,
    certificate: ownPair(sources.signing, options.names, log),
    authorize: options.reviews ? reviewAuthorizer(tenant, log) : undefined,
    startupFields: { identity, lease: `${namespace}/${LEASE}`, signs: ca.from },
    describe: () => ({
      ...signer?.describe(),
      tenant: tenant.config.server.origin,
      home: home.config.server.origin,
      lease: { namespace, name: LEASE, identity, leader: isLeader() },
      ca: { from: ca.from, fingerprint },
      inventory: dir === undefined ? 'configmap' : 'folder',
      lifetimeMs: options.lifetimeMs,
    }),
    async run(stop: AbortSignal): Promise<void> {
      try {
        await Promise.race([admission.verdict, stop.aborted || once(stop, 'abort')])
        if (!stop.aborted) await stand()
        // So the log says what is wrong, and the Lease names the CA, though nobody asks /readyz.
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
