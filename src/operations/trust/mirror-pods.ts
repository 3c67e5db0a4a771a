import { setTimeout as sleep } from 'node:timers/promises'
import { MINUTE, SECOND } from '../../duration.js'
import { textAt } from '../../kube/json.js'
import { DIGEST_ANNOTATION } from '../../node/api-server-manifest.js'
import type { Run } from '../run.js'
import type { Plane } from './control-planes.js'

// A kubelet that missed its first chance tries again at the pod's next sync, a minute and some jitter later.
const PATIENCE_MS = 2 * MINUTE

/** `doctor` reads an API server's flags from its mirror pod, which the kubelet replaces a little after the process. */
export async function awaitMirrorPods(run: Run, planes: readonly Plane[]): Promise<void> {
  const { readOnly, interrupt } = run.options
  const deadline = Date.now() + PATIENCE_MS
  for (const { spec, wish } of planes) {
    const node = run.kubeNode(spec.name)
    if (readOnly || !wish || !node) continue
    const path = `/api/v1/namespaces/kube-system/pods/kube-apiserver-${node.name}`
    while (Date.now() < deadline && !interrupt.aborted) {
      const pod = await run.cluster?.client.get(path).catch(() => undefined)
      if (!pod || textAt(pod, 'metadata', 'annotations', DIGEST_ANNOTATION) === wish.manifest.digest) break
      await sleep(SECOND / 2)
    }
  }
}
