// What the Kubernetes API shows of the API servers: the mirror pods of their static pods.
import { MINUTE, SECOND } from '../../../lib/duration.js'
import type { KubeClient } from '../../../lib/kube/client.js'
import { listAt, textAt } from '../../../lib/kube/json.js'
import { pollUntil } from '../../../lib/poll.js'
import { CA_FLAG, commandLineOf, flagValue } from '../container.js'
import { DIGEST_ANNOTATION } from './manifest.js'

export interface ApiServerPod {
  node: string
  container: unknown
  commandLine: string[]
  /** Undefined if it verifies no kubelet. */
  caFile: string | undefined
  /** It verifies kubelets, but only with the cluster's CA. */
  clusterCaOnly: boolean
}

const PODS = '/api/v1/namespaces/kube-system/pods'
// A kubelet that fails to replace a mirror pod tries again at the pod's next sync, a minute and some jitter later.
const REPLACEMENT_TIMEOUT_MS = 2 * MINUTE

export function listApiServerPods(client: KubeClient): Promise<ApiServerPod[]> {
  return client.list(`${PODS}?labelSelector=component%3Dkube-apiserver`, (pod) => {
    const container = listAt(pod, 'spec', 'containers').find((each) => textAt(each, 'name') === 'kube-apiserver')
    const node = textAt(pod, 'spec', 'nodeName')
    if (!container || !node) return undefined
    const commandLine = commandLineOf(container)
    const caFile = flagValue(commandLine, CA_FLAG)
    const clusterCaOnly = caFile !== undefined && caFile === flagValue(commandLine, 'client-ca-file')
    return { node, container, commandLine, caFile, clusterCaOnly }
  })
}

/** Waits until a Node's mirror pod has this digest annotation, so that a `doctor` straight after sees the change. */
export function awaitMirrorPod(client: KubeClient, node: string, digest: string | undefined, signal: AbortSignal) {
  return pollUntil(
    () => client.get(`${PODS}/kube-apiserver-${node}`).catch(() => undefined),
    (pod) => !pod || textAt(pod, 'metadata', 'annotations', DIGEST_ANNOTATION) === digest,
    { timeoutMs: REPLACEMENT_TIMEOUT_MS, intervalMs: SECOND / 2, signal },
  )
}
