import pMap from 'p-map'
import type { Context } from '../../../core/context/context.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { textAt } from '../../../lib/kube/json.js'
import { KUBE_SYSTEM } from '../../../lib/kube/object.js'
import { isConnectionName } from '../../../lib/transport/pod/objects.js'
import { deleteObject } from '../install/kinds.js'
import { apiOf, type Step } from '../step.js'

const EVENTS = `/api/v1/namespaces/${KUBE_SYSTEM}/events`

const listNodePodEvents = (client: KubeClient): Promise<string[]> =>
  client.list(EVENTS, (event) =>
    isConnectionName(textAt(event, 'involvedObject', 'name') ?? '') ? textAt(event, 'metadata', 'name') : undefined,
  )

/** Kubelets write Events about the pods that reach nodes. This must come after the last step that starts one. */
export async function planEventsRemoval(context: Context): Promise<Step[]> {
  if ((await listNodePodEvents((await apiOf(context)).client)).length === 0) return []
  async function apply(later: Context): Promise<undefined> {
    const { client } = await apiOf(later)
    const remove = (name: string) => deleteObject(client, `${EVENTS}/${encodeURIComponent(name)}`)
    await pMap(await listNodePodEvents(client), remove, { concurrency: 8 })
  }
  return [{ id: 'events', title: "Delete the Events about certlet's pods", details: [], apply }]
}
