import { setTimeout as sleep } from 'node:timers/promises'
import type { Context } from '../../core/context/context.js'
import { MINUTE, SECOND } from '../../lib/duration.js'
import { textAt } from '../../lib/kube/json.js'
import type { ControlPlaneNode } from './api-server/control-planes.js'
import { DIGEST_ANNOTATION } from './api-server/manifest.js'

// A kubelet that missed its first chance tries again at the pod's next sync, a minute and some jitter later.
const PATIENCE_MS = 2 * MINUTE

/** `doctor` reads an API server's flags from its mirror pod, which the kubelet replaces a little after the process. */
export async function awaitMirrorPods(context: Context, planes: readonly ControlPlaneNode[]): Promise<void> {
  const { dryRun, interrupt } = context
  const deadline = Date.now() + PATIENCE_MS
  for (const { spec, desired: wish } of planes) {
    const node = context.cluster.node(spec.name)
    if (dryRun || !wish || !node) continue
    const path = `/api/v1/namespaces/kube-system/pods/kube-apiserver-${node.name}`
    while (Date.now() < deadline && !interrupt.aborted) {
      const pod = await context.cluster.api?.client.get(path).catch(() => undefined)
      if (!pod || textAt(pod, 'metadata', 'annotations', DIGEST_ANNOTATION) === wish.manifest.digest) break
      await sleep(SECOND / 2)
    }
  }
}
