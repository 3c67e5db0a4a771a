// Notices, without a pod, that something else has renewed or upgraded a control plane.
import { isDeepStrictEqual } from 'node:util'
import { SECOND } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { listAt, textAt } from '../../lib/kube/json.js'
import { dial, hostOf } from '../../lib/net/dial.js'
import { servedChain } from '../../lib/net/handshake.js'

const STATIC_PODS = '/api/v1/namespaces/kube-system/pods?labelSelector=tier%3Dcontrol-plane'
const ENDPOINT = 'kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint'
const HANDSHAKE_MS = 3 * SECOND

function readStaticPod(item: unknown) {
  const containers = listAt(item, 'status', 'containerStatuses').map((each) => textAt(each, 'containerID'))
  return {
    node: textAt(item, 'spec', 'nodeName'),
    processes: containers.join(' '),
    endpoint: textAt(item, 'metadata', 'annotations', ENDPOINT),
  }
}

/** An upgrade and `cluster renew` restart static pods. `kubeadm certs renew` restarts nothing, but shows in a handshake. */
export class ControlPlaneChanges {
  #seen = new Map<string, { processes: string; served: string | undefined }>()

  constructor(private readonly client: KubeClient) {}

  /** Those of `names` that have changed since the last call. Only their pods count: any kubelet can post a mirror pod. */
  async among(names: readonly string[], signal: AbortSignal): Promise<string[]> {
    const pods = await this.client.list(STATIC_PODS, readStaticPod, { signal })
    const before = this.#seen
    const observe = async (name: string) => {
      const own = pods.filter(({ node }) => node === name)
      const endpoint = own.find((pod) => pod.endpoint)?.endpoint
      const served = endpoint && (await servedAt(endpoint).catch(() => undefined))
      const processes = own.map((pod) => pod.processes).join(' ')
      return [name, { processes, served: served ?? before.get(name)?.served }] as const
    }
    this.#seen = new Map(await Promise.all(names.map(observe)))
    return names.filter((name) => before.has(name) && !isDeepStrictEqual(before.get(name), this.#seen.get(name)))
  }
}

/** The certificate is not verified, and nothing is sent: it only tells when to read the node. */
async function servedAt(endpoint: string): Promise<string | undefined> {
  const url = new URL(`https://${endpoint}`)
  const [leaf] = await servedChain(await dial(hostOf(url), Number(url.port || 443), HANDSHAKE_MS), HANDSHAKE_MS)
  return leaf?.toString('base64')
}
