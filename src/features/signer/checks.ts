// What a replica makes sure of, at its start and for /readyz.

import { refuseOtherCluster } from '../../core/context/cluster-api.js'
import { readClusterRecord } from '../../core/folder/cluster-record.js'
import { SECOND } from '../../lib/duration.js'
import { CertletError, codeOf, InputError } from '../../lib/errors.js'
import { clusterUid } from '../../lib/kube/cluster.js'
import { MIRROR } from './inventory-configmap/format.js'
import { infraPermissions, refuseMissingRights, tenantPermissions } from './permissions.js'
import { hasPolicy, type SignerPolicy } from './policy.js'
import type { SourceOptions, Sources } from './sources/sources.js'

export interface Plan extends SourceOptions {
  policy: SignerPolicy
  /** Whether Kubernetes says who may read /metrics. */
  reviews: boolean
}

/** Returns the tenant's UID. A login that may not read it is accepted only where no folder has pinned one. */
export async function checkAccess(options: Plan): Promise<string | undefined> {
  const { tenant, home, namespace, dir, ca, reviews } = options
  const pinned = dir === undefined ? undefined : readClusterRecord(dir)
  const uid = await clusterUid(tenant, {}).catch((error: unknown) => {
    if (codeOf(error) !== 'api-forbidden') throw error
    return undefined
  })
  if (uid !== undefined) refuseOtherCluster(pinned, uid, tenant)
  const uses = {
    signs: ca.from !== 'approve-only',
    inventoryConfigMap: dir === undefined,
    reviews,
    pin: pinned !== undefined,
  }
  const [there, here] = [
    tenantPermissions(uses),
    infraPermissions(namespace, ca.from === 'secret' ? ca.name : undefined),
  ]
  await refuseMissingRights(tenant, home === tenant ? [...there, ...here] : there)
  if (home !== tenant) await refuseMissingRights(home, here)
  if (pinned && uid === undefined) refuseTrouble('the UID of kube-system could not be read')
  return uid
}

/** A Secret or a ConfigMap that is missing or damaged may be mended while the signer waits. */
export async function checkSources({ policy, dir }: Plan, sources: Sources): Promise<void> {
  await sources.synced
  await sources.signing?.().catch((error: unknown) => {
    if (codeOf(error) === 'other-cluster') throw error
  })
  // Where the flags are policy enough, an inventory that cannot be read is left to /readyz.
  if (hasPolicy(policy, { nodes: new Map() }) || hasPolicy(policy, await sources.inventory())) return
  throw new InputError(
    'no-policy',
    `there is no policy: no --allow-cidr, no --allow-dns-suffix, and no node in ${dir === undefined ? MIRROR : 'certlet.yaml'}`,
    "Give --allow-cidr the nodes' network, or record them: certlet node import --from-cluster",
  )
}

export function refuseTrouble(trouble: string | undefined): void {
  if (trouble !== undefined) throw new CertletError('api-unreachable', trouble, 'Check the API server.')
}

/** Longer than an attempt at the Lease and the pause after it. */
const QUIET = 8 * SECOND
const TOO_MANY = 3

/** Tells a run of failures from a single one, where success is not reported. */
export class Setbacks {
  #run: { count: number; error: unknown; until: number } | undefined

  note(error: unknown): void {
    this.#run = { count: (this.#ongoing()?.count ?? 0) + 1, error, until: performance.now() + QUIET }
  }

  check(): void {
    const run = this.#ongoing()
    if (run && run.count >= TOO_MANY) throw run.error
  }

  #ongoing() {
    return this.#run && performance.now() < this.#run.until ? this.#run : undefined
  }
}
