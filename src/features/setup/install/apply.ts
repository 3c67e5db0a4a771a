// Brings one object to what `setup` wants, and leaves what Kubernetes and others have added to it.

import { checkPermissions } from '../../../core/service/cluster-access.js'
import { shortDigest } from '../../../lib/digest.js'
import { InputError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import type { Permission } from '../../../lib/kube/cluster.js'
import { at } from '../../../lib/kube/json.js'
import { type ClusterPlan, joinPlans, planEdit } from '../../../lib/kube/plan.js'
import { describeObject, isFromSetup, type Manifest, pathOf, permissionOn } from './kinds.js'
import { MANAGED_BY, MANAGER } from './names.js'

/** The digest of the wanted object. It shows that a newer certlet has dropped a field. */
const WANTED = 'certlet.io/wanted'

/** Whether `found` has all that `wanted` has. The API server adds defaults, so it may have more fields. */
export function covers(found: unknown, wanted: unknown): boolean {
  if (typeof wanted !== 'object' || wanted === null) return found === wanted
  if (Array.isArray(wanted) && at(found, 'length') !== wanted.length) return false
  return Object.entries(wanted).every(([key, value]) => covers(at(found, key), value))
}

function refuseOthersObject(found: Manifest): void {
  if (at(found.metadata, 'deletionTimestamp') !== undefined) {
    throw new InputError('being-deleted', `${describeObject(found)} is being deleted`, 'Run again when it is gone.')
  }
  if (isFromSetup(found)) return
  const adopt = found.kind === 'Namespace' ? `, or hand it to setup with the label ${MANAGED_BY}=${MANAGER}` : ''
  const cause = `${describeObject(found)} exists, and is not managed by certlet setup`
  throw new InputError('object-exists', cause, `Delete it if nothing uses it${adopt}. Then run again.`)
}

export function reconcile(found: Manifest | undefined, wanted: Manifest): Manifest {
  if (found) refuseOthersObject(found)
  const annotations = { ...found?.metadata.annotations, ...wanted.metadata.annotations, [WANTED]: shortDigest(wanted) }
  const labels = { ...found?.metadata.labels, ...wanted.metadata.labels }
  const marked = { ...wanted, metadata: { ...found?.metadata, ...wanted.metadata, labels, annotations } }
  return found && covers(found, marked) ? found : { ...found, ...marked }
}

/** Kubernetes lets a user grant only the rights that they hold, unless they have these. */
function permissionsToWrite(verb: string, object: Manifest): Permission[] {
  const toGrant = object.kind.endsWith('Role') ? ['escalate', 'bind'] : []
  return [verb, ...toGrant].map((each) => permissionOn(each, object))
}

export async function refuseMissingRights(client: KubeClient, needed: readonly Permission[]): Promise<void> {
  const distinct = new Map(needed.map((permission) => [JSON.stringify(permission), permission]))
  const cause = await checkPermissions(client, [...distinct.values()])
  if (cause) throw new InputError('missing-rights', cause, "Use a cluster administrator's kubeconfig.")
}

/** A step for each object that is missing or differs, and the rights that those steps need. */
export async function planObjects(client: KubeClient, objects: readonly Manifest[]) {
  const plans: ClusterPlan[] = []
  const needs: Permission[] = []
  for (const wanted of objects) {
    const path = pathOf(wanted)
    const current = await client.find<Manifest>(path)
    const verb = current ? 'update' : 'create'
    const edit = (found: Manifest | undefined) => reconcile(found, wanted)
    const plan = await planEdit(client, { title: `${verb} ${describeObject(wanted)}`, path, current, edit })
    plans.push(plan)
    if (plan.steps.length > 0) needs.push(...permissionsToWrite(verb, wanted))
  }
  return { steps: joinPlans(plans).steps, needs }
}
