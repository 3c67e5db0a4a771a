// Plans the removal of what `setup` deployed, and of nothing else.

import pMap from 'p-map'
import { isByCertlet, listServingRequests } from '../../../core/managers/serving-requests.js'
import { CertletError } from '../../../lib/errors.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { CSRS } from '../../../lib/kube/csr.js'
import { textAt } from '../../../lib/kube/json.js'
import { leasePath } from '../../../lib/kube/object.js'
import { type ClusterPlan, type ClusterStep, joinPlans, nothing, plainStep } from '../../../lib/kube/plan.js'
import { retryUntil } from '../../../lib/poll.js'
import { listed, printable } from '../../../lib/text.js'
import { refuseMissingRights } from './apply.js'
import { planBundle } from './bundle.js'
import { deleteObject, describeObject, isFromSetup, type Manifest, pathOf, permissionOn } from './kinds.js'
import { type Component, NAMESPACES, nameOf, SIGNER_NAMESPACE } from './names.js'
import { othersObjects } from './namespace-contents.js'
import { componentObjects, namespaceObject } from './objects.js'
import { findOtherSigner } from './other-signer.js'
import { describeWait, listPods, pollingOf, type WaitOptions } from './readiness.js'

const EVENTS = '/api/v1/namespaces/default/events'

export async function planRenewerRemoval(client: KubeClient, options: WaitOptions = {}): Promise<ClusterPlan> {
  return planRemoval(client, 'renewer', options, [])
}

export async function planSignerRemoval(client: KubeClient, options: WaitOptions = {}): Promise<ClusterPlan> {
  const other = await findOtherSigner(client)
  if (!other) return planRemoval(client, 'signer', options, [recordsStep(client)])
  const notice = nothing(`A signer that setup did not deploy stays as it is: ${other.description}`)
  return other.namespace === SIGNER_NAMESPACE
    ? notice
    : joinPlans([await planRemoval(client, 'signer', options, []), notice])
}

/** `afterStop` runs once the pods are gone. The objects outlast it, so that a killed run is planned again. */
async function planRemoval(client: KubeClient, component: Component, options: WaitOptions, afterStop: ClusterStep[]) {
  const { deployment, others } = componentObjects(component)
  const [deployed, supporting] = [await findOwn(client, [deployment]), await findOwn(client, others)]
  const namespace = await findOwn(client, [namespaceObject(component)])
  const all = [...deployed, ...supporting, ...namespace]
  await refuseMissingRights(
    client,
    all.map((object) => permissionOn('delete', object)),
  )
  const remove = (object: Manifest): ClusterStep =>
    plainStep(`delete ${describeObject(object)}`, () => deleteObject(client, pathOf(object), object.metadata.uid))
  const { prune } = await planBundle(client, component, [])
  const stop = deployed.length + supporting.length > 0 ? [stopStep(client, component, options), ...afterStop] : []
  const steps = [...deployed.map(remove), ...stop, ...prune, ...supporting.map(remove)]
  const last = await Promise.all(namespace.map((found) => planNamespaceRemoval(client, component, found, options)))
  return joinPlans([{ steps, notices: [] }, ...last])
}

async function findOwn(client: KubeClient, objects: readonly Manifest[]): Promise<Manifest[]> {
  const found = await Promise.all(objects.map((object) => client.find<Manifest>(pathOf(object))))
  return found.flatMap((object) => (object && isFromSetup(object) ? [object] : []))
}

async function awaitGone(what: string, hint: string, options: WaitOptions, remains: () => Promise<unknown>) {
  const polling = pollingOf(options)
  await retryUntil(async () => {
    if (await remains()) throw new CertletError('not-deleted', `${what} is still there ${describeWait(polling)}`, hint)
  }, polling)
}

/** The pods keep their rights until they have stopped, so that the renewer can finish the node that it is changing. */
function stopStep(client: KubeClient, component: Component, options: WaitOptions): ClusterStep {
  const namespace = NAMESPACES[component]
  const hint = `If its node is down, delete it with kubectl -n ${namespace} delete pod --force. Then run again.`
  return plainStep(`wait until the ${component} has stopped, and delete its Lease`, async () => {
    await awaitGone(`a pod of the ${component}`, hint, options, async () => (await listPods(client, component)).length)
    await deleteObject(client, leasePath(namespace, nameOf(component)))
  })
}

function recordsStep(client: KubeClient): ClusterStep {
  return plainStep("delete the signer's Events, and the CSRs that it decided", async () => {
    const events = await client.list(EVENTS, (event) =>
      textAt(event, 'source', 'component') === nameOf('signer') ? textAt(event, 'metadata', 'name') : undefined,
    )
    const requests = (await listServingRequests(client)).filter(isByCertlet)
    const paths = [
      ...events.map((name) => `${EVENTS}/${name}`),
      ...requests.map(({ name }) => `${CSRS}/${encodeURIComponent(name)}`),
    ]
    await pMap(paths, (path) => deleteObject(client, path), { concurrency: 8 })
  })
}

async function planNamespaceRemoval(client: KubeClient, component: Component, found: Manifest, options: WaitOptions) {
  const [what, path] = [describeObject(found), pathOf(found)]
  const whyKept = async (): Promise<string | undefined> => {
    const others = (await othersObjects(client, component)).map(printable)
    return others.length === 0 ? undefined : `${what} stays, because it holds ${listed(others, 5)}`
  }
  const reason = await whyKept()
  if (reason) return nothing(reason)
  const apply = async (): Promise<void> => {
    const newReason = await whyKept()
    if (newReason) throw new CertletError('namespace-in-use', newReason, 'Run again to finish without it.')
    await deleteObject(client, path, found.metadata.uid)
    const hint = `Kubernetes goes on deleting it. See: kubectl describe namespace ${found.metadata.name}`
    await awaitGone(what, hint, options, () => client.find(path))
  }
  return { steps: [plainStep(`delete ${what}`, apply)], notices: [] }
}
