// The pods that may hold an earlier CA. Most clients read the service account's ca.crt once, at their start.
import { namesOf } from '../../../lib/collections.js'
import { MINUTE } from '../../../lib/duration.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { at, listAt, textAt } from '../../../lib/kube/json.js'
import { printable } from '../../../lib/text.js'
import { isConnectionName } from '../../../lib/transport/pod/objects.js'

const ROOT_CA = 'kube-root-ca.crt'
const LIVE_PODS = `/api/v1/pods?fieldSelector=${encodeURIComponent('status.phase!=Succeeded,status.phase!=Failed')}`
/** A kubelet refreshes a running pod's volumes at its next sync, which by default is up to 90 seconds away. */
const REFRESH_MS = 2 * MINUTE

export interface OldPod<Held> {
  /** NAMESPACE/NAME */
  name: string
  /** What it may hold. Never empty. */
  held: Held[]
}

/** The pods, as NAMESPACE/NAME, with a process that may have read `kube-root-ca.crt` as it was before `time`. */
export async function podsStartedBefore(api: KubeClient, time: Date): Promise<string[]> {
  return namesOf(await podsHolding(api, [time], () => time)).sort()
}

/** The same for several earlier contents of it, in one listing. */
export function podsHolding<Held>(
  api: KubeClient,
  earlier: readonly Held[],
  replacedAt: (one: Held) => Date,
): Promise<OldPod<Held>[]> {
  return api.list(LIVE_PODS, (pod) => {
    // It ends with the command that started it.
    if (isConnectionName(textAt(pod, 'metadata', 'name') ?? '')) return undefined
    const name = printable(`${textAt(pod, 'metadata', 'namespace')}/${textAt(pod, 'metadata', 'name')}`)
    const held = earlier.filter((one) => readRootCaBefore(pod, replacedAt(one)))
    return held.length > 0 ? { name, held } : undefined
  })
}

function readRootCaBefore(pod: unknown, time: Date): boolean {
  // A new pod's volume is filled before its containers start.
  if (Date.parse(textAt(pod, 'status', 'startTime') ?? '') > time.getTime()) return false
  const readers = containersWithRootCa(pod)
  const statuses = [...listAt(pod, 'status', 'containerStatuses'), ...listAt(pod, 'status', 'initContainerStatuses')]
  return statuses
    .filter((status) => readers.includes(textAt(status, 'name')))
    .some((status) => Date.parse(textAt(status, 'state', 'running', 'startedAt') ?? '') < time.getTime() + REFRESH_MS)
}

function containersWithRootCa(pod: unknown): (string | undefined)[] {
  const volumes = listAt(pod, 'spec', 'volumes')
    .filter(holdsRootCa)
    .map((volume) => at(volume, 'name'))
  return [...listAt(pod, 'spec', 'containers'), ...listAt(pod, 'spec', 'initContainers')]
    .filter((container) => listAt(container, 'volumeMounts').some((mount) => volumes.includes(at(mount, 'name'))))
    .map((container) => textAt(container, 'name'))
}

const holdsRootCa = (volume: unknown): boolean =>
  [volume, ...listAt(volume, 'projected', 'sources')].some((source) => at(source, 'configMap', 'name') === ROOT_CA)
