// Some kubelets mark pods with a probe unready after a restart, and newer ones keep them Ready.

import { SECOND } from '../../lib/duration.js'
import type { KubeClient } from '../../lib/kube/client.js'
import { type KubeNode, nodePath, readNode } from '../../lib/kube/nodes.js'
import { pause } from '../../lib/poll.js'

export type VersionedNode = Pick<KubeNode, 'name' | 'kubeletVersion'>

const POLL_MS = SECOND

/** What the restarts of one rollout have shown of each kubelet version. */
export class KubeletReadiness {
  readonly #keepsReady = new Map<string, boolean>()

  /** Undefined until a restart has shown it. */
  keepsReady(version: string): boolean | undefined {
    return this.#keepsReady.get(version)
  }

  /** One pod that turned unready outweighs all that did not. */
  note(version: string, keptReady: boolean): void {
    if (this.#keepsReady.get(version) !== false) this.#keepsReady.set(version, keptReady)
  }
}

/**
 * Waits until the kubelet's present process has run the readiness probe of one of these pods. Before that, even an
 * old kubelet leaves them Ready. False if the signal aborts first, or if the restart brought another version.
 */
export async function awaitFirstProbe(
  client: KubeClient,
  { name, kubeletVersion }: VersionedNode,
  podUids: readonly string[],
  signal: AbortSignal,
): Promise<boolean> {
  while (!hasProbed(await client.text(`${nodePath(name)}/proxy/metrics/probes`, { signal }), podUids)) {
    await pause(POLL_MS, signal)
    if (signal.aborted) return false
  }
  return readNode(await client.get(nodePath(name), { signal })).kubeletVersion === kubeletVersion
}

export function hasProbed(metrics: string, podUids: readonly string[]): boolean {
  return metrics
    .split('\n')
    .filter((line) => line.startsWith('prober_probe_total{') && !line.endsWith(' 0'))
    .filter((line) => line.includes('probe_type="Readiness"') && line.includes('result="successful"'))
    .some((line) => podUids.some((uid) => line.includes(`pod_uid="${uid}"`)))
}
