// The checks that need Kubernetes, and that a replica must pass before it decides anything.
import { once } from 'node:events'
import { refuseOtherCluster } from '../../core/context/cluster-api.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import { errorFields, type Log } from '../../core/service/log.js'
import { SECOND } from '../../lib/duration.js'
import { asCertletError, type CertletError, codeOf, InputError } from '../../lib/errors.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import { pause } from '../../lib/poll.js'
import type { SignerOptions } from './flags.js'
import { INVENTORY_CONFIGMAP } from './inventory-configmap/format.js'
import { infraPermissions, refuseMissingPermissions, tenantPermissions } from './permissions.js'
import { hasPolicy } from './policy.js'
import { apiUnreachable } from './sources/source.js'
import type { Sources } from './sources/sources.js'

/** How long start-up waits for the checks, so that a refusal comes before any port is opened. */
const FIRST_ATTEMPT_MS = 10 * SECOND
/** An API server that has just restarted refuses everybody until it has loaded its roles. */
const REFUSALS_AFTER_OUTAGE = 5

const isRefusal = (error: CertletError): boolean => error instanceof InputError || error.code === 'api-unauthorized'

/** Repeats `check` until it passes or refuses. An API server that is down causes neither. */
export class StartupChecks {
  /** Why the checks have not passed yet. */
  problem: CertletError | undefined = apiUnreachable('Kubernetes has not answered yet')
  /** Resolves once the checks have passed, or `signal` has aborted. Rejects with the refusal. */
  readonly done: Promise<unknown>
  /** Like `done`, but it also resolves if the API server is down. */
  readonly firstAttempt: Promise<unknown>

  constructor(check: () => Promise<void>, signal: AbortSignal, log: Log) {
    let onOutage = (): void => {}
    const outage = new Promise<void>((resolve) => {
      onOutage = resolve
      setTimeout(resolve, FIRST_ATTEMPT_MS).unref()
    })
    this.done = Promise.race([this.#run(check, signal, log, onOutage), once(signal, 'abort')])
    this.firstAttempt = Promise.race([this.done, outage])
  }

  async #run(check: () => Promise<void>, signal: AbortSignal, log: Log, onOutage: () => void): Promise<void> {
    for (let refusalsLeft = 1; !signal.aborted; await pause(SECOND, signal)) {
      try {
        await check()
        this.problem = undefined
        return
      } catch (thrown) {
        const error = asCertletError(thrown)
        if (!isRefusal(error)) refusalsLeft = REFUSALS_AFTER_OUTAGE
        else if (--refusalsLeft === 0) throw new InputError(error.code, error.message, error.hint, { cause: error })
        if (error.message !== this.problem?.message) log('warn', 'waiting-for-kubernetes', errorFields(error))
        this.problem = error
        onOutage()
      }
    }
  }
}

/** Returns the tenant cluster's UID. A user who may not read it is accepted only if no folder has pinned a UID. */
export async function checkAccess(options: SignerOptions): Promise<string | undefined> {
  const { tenant, infra, namespace, dir, ca, reviews } = options
  const pinned = dir === undefined ? undefined : readClusterRecord(dir)
  const uid = await clusterUid(tenant, {}).catch((error: unknown) => {
    if (codeOf(error) !== 'api-forbidden') throw error
    return undefined
  })
  if (uid !== undefined) refuseOtherCluster(pinned, uid, tenant)
  const signs = ca.from !== 'approve-only'
  const inTenant = tenantPermissions({
    signs,
    inventoryConfigMap: dir === undefined,
    reviews,
    pin: pinned !== undefined,
  })
  const inInfra = infraPermissions(namespace, ca.from === 'secret' ? ca.name : undefined)
  await refuseMissingPermissions(tenant, infra === tenant ? [...inTenant, ...inInfra] : inTenant)
  if (infra !== tenant) await refuseMissingPermissions(infra, inInfra)
  if (pinned && uid === undefined) throw apiUnreachable('the UID of kube-system could not be read')
  return uid
}

/** A missing or damaged Secret or ConfigMap is no reason to exit: the operator can repair it while the signer waits. */
export async function checkSources({ policy, dir }: SignerOptions, sources: Sources): Promise<void> {
  await sources.synced
  await sources.signing?.().catch((error: unknown) => {
    if (codeOf(error) === 'other-cluster') throw error
  })
  // If the flags alone are a policy, an unreadable inventory is left for /readyz to report.
  if (hasPolicy(policy, { nodes: new Map() }) || hasPolicy(policy, await sources.inventory())) return
  const inventory = dir === undefined ? INVENTORY_CONFIGMAP : 'certlet.yaml'
  throw new InputError(
    'no-policy',
    `there is no policy: no --allow-cidr, no --allow-dns-suffix, and no node in ${inventory}`,
    "Give --allow-cidr the nodes' network, or record them: certlet node import --from-cluster",
  )
}
