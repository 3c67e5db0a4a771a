// The checks that need Kubernetes, and that a replica must pass before it decides anything.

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
import type { Sources } from './sources/sources.js'
import { apiUnreachable } from './sources/sources.js'

/** An API server that has just restarted refuses everybody until it has loaded its roles. */
const REFUSALS_AFTER_OUTAGE = 5

const isRefusal = (error: CertletError): boolean => error instanceof InputError || error.code === 'api-unauthorized'

/** The checks are repeated until they pass or refuse. An API server that is down causes neither. */
export class StartupChecks {
  /** Why the checks have not passed yet. */
  problem: CertletError | undefined = apiUnreachable('Kubernetes has not answered yet')
  #refusalsLeft = 1

  constructor(
    private readonly check: () => Promise<void>,
    private readonly log: Log,
  ) {}

  /** Throws only a refusal. */
  async attempt(): Promise<void> {
    try {
      await this.check()
      this.problem = undefined
    } catch (thrown) {
      const error = asCertletError(thrown)
      if (!isRefusal(error)) this.#refusalsLeft = REFUSALS_AFTER_OUTAGE
      else if (--this.#refusalsLeft === 0) throw new InputError(error.code, error.message, error.hint, { cause: error })
      if (error.message !== this.problem?.message) this.log('warn', 'waiting-for-kubernetes', errorFields(error))
      this.problem = error
    }
  }

  async retry(signal: AbortSignal): Promise<void> {
    while (this.problem && !signal.aborted) {
      await pause(SECOND, signal)
      if (!signal.aborted) await this.attempt()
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
  const uses = { signs: ca.from !== 'approve-only', inventoryConfigMap: !dir, reviews, pin: pinned !== undefined }
  const inTenant = tenantPermissions(uses)
  const inInfra = infraPermissions(namespace, ca.from === 'secret' ? ca.name : undefined)
  await refuseMissingPermissions(tenant, infra === tenant ? [...inTenant, ...inInfra] : inTenant)
  if (infra !== tenant) await refuseMissingPermissions(infra, inInfra)
  if (pinned && uid === undefined) throw apiUnreachable('the UID of kube-system could not be read')
  return uid
}

/** A missing or damaged Secret or ConfigMap is no reason to exit: the operator can repair it while the signer waits. */
export async function checkSources({ policy, dir }: SignerOptions, sources: Sources): Promise<void> {
  await Promise.all(sources.informers.map(({ synced }) => synced))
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
